import os

import numpy as np
import pytest

from recorder import open_run
from support import MPIRUN, ROOT, train
from support import run as run_command


def run_example(name, folder, ranks=1):
    train(folder, ranks=ranks, program=[ROOT / "examples" / name])
    return open_run(folder)


@pytest.mark.parametrize("name", ["cleanrl_style.py", "sb3_style.py"])
def test_cartpole_loops_under_wrap_have_every_step(tmp_path, name):
    run = run_example(name, tmp_path)
    assert 10 < len(run) < len(run.summaries)
    assert sum(summary.length for summary in run.summaries) == run.summaries[-1].job_step
    assert all(s.score == s.length and (s.cut_short or s.length > 7) for s in run.summaries)
    assert all(len(episode["values"]) == len(episode) for episode in run)


@pytest.mark.parametrize("name", ["cleanrl_style.py", "sb3_style.py", "buffers_with_dones.py"])
def test_cartpole_loops_record_whole_episodes(tmp_path, name):
    run = run_example(name, tmp_path)
    assert 10 < len(run) < len(run.summaries)
    for episode in run:
        observations = episode["observations"]
        assert episode.summary.score == len(episode)
        assert len(episode) > 7 or episode.summary.cut_short
        assert np.abs(observations[0]).max() <= 0.05  # CartPole's start
        # Each action pushes the cart its way, so the columns line up.
        assert ((np.diff(observations[:, 1]) > 0) == episode["actions"][:-1]).all()


def test_the_rnd_style_loop_under_mpirun(tmp_path):
    run = run_example("rnd_style.py", tmp_path, ranks=2)
    assert {s.rank for s in run.summaries} == {0, 1}
    assert run.first_in_room(2) is not None
    assert {
        (e["obs"][0].item(), e.final_observation.item() in (5, 7, 11, 12, 15))
        for e in run
        if not e.summary.cut_short
    } == {(0, True)}


def test_a_keep_rule_of_ones_own(tmp_path):
    summaries = run_example("own_keep_rule.py", tmp_path).summaries
    scores = [s.score for s in summaries]
    for n, summary in enumerate(summaries):
        best = scores[n] > max(scores[:n], default=0)
        assert summary.reason == (
            "best so far" if best else "every 100th" if n % 100 == 99 else None
        )
    assert len(summaries) > 200


def test_the_slurm_script_requeues_and_resumes(tmp_path):
    """Slurm is played by two scripts. The first `srun` warns of the time limit once it runs."""
    srun = """
"$@" & job=$!
if [ ! -e requeued ]; then
    until [ -e runs/montezuma-7/config.toml ]; do sleep 0.02; done
    kill -USR1 $job
fi
wait $job
"""
    for name, body in {"srun": srun, "scontrol": 'echo "$@" >> requeued'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}")
        (tmp_path / name).chmod(0o755)
    env = {"PATH": f"{tmp_path}:{MPIRUN.parent}:{os.defpath}", "SLURM_JOB_ID": "7"}
    script = ["bash", ROOT / "examples" / "slurm.sh", "--env", "CartPole-v1", "--policy", "random"]
    for steps, status in (("1e8", 75), ("1e5", 0)):
        result = run_command([*script, "--total-steps", steps], cwd=tmp_path, env=env)
        assert result.returncode == status, result.stderr
    assert (tmp_path / "requeued").read_text() == "requeue 7\n"
    assert len(open_run(tmp_path / "runs" / "montezuma-7").summaries) > 3000

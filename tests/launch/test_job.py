"""Whole jobs: under a real mpirun where ranks matter, and else in this process."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from launch.config_file import load_config
from recorder import open_run
from support import MPIRUN, episode_digests, job_command, patched_trainer, run, train, without

QUICK = ["--config", "cartpole", "--policy", "random", "--total-steps", "2000"]
DUMP_STATE = """
import numpy as np
from launch.job import Job
def train(job, real=Job.train):
    before = job.agent.state()["model.policy.action_head.weight"]
    real(job)
    np.savez(f"{job._folder}-{job._world.rank}.npz", before=before, **job.agent.state())
Job.train = train
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("trained") / "un essai é"
    flags = ["--total-steps", 3000, "--max-episode-steps", 30, "--out", f"{out}/"]
    return out, train(*flags, ranks=2, program=patched_trainer(DUMP_STATE))


@pytest.mark.slow
def test_ranks_share_their_parameters_but_not_their_episodes(trained):
    out, _ = trained
    first, second = (dict(np.load(f"{out}-{rank}.npz")) for rank in range(2))
    np.testing.assert_equal(first, second)
    assert {"statistics.observations", "model.rnd.target.0.weight", "adam.means"} < first.keys()
    assert not np.array_equal(first["before"], first["model.policy.action_head.weight"])
    summaries, digests = open_run(out).summaries, episode_digests(out)
    assert len({s.seed for s in summaries}) == len(summaries) > 80
    assert len(set(digests.values())) == len(digests)


@pytest.mark.slow
def test_the_stored_config_gives_the_same_episodes_again(trained, tmp_path):
    out, _ = trained
    train("--config", out / "config.toml", "--out", tmp_path, ranks=2)
    assert episode_digests(tmp_path) == episode_digests(out)


def test_another_seed_gives_other_episodes(tmp_path, job):
    for seed in "01":
        job(*QUICK, "--seed", seed, "--out", tmp_path / seed)
    first, second = ({s.seed for s in open_run(tmp_path / seed).summaries} for seed in "01")
    assert first
    assert first.isdisjoint(second)


@pytest.mark.slow
def test_progress_curves_and_next_steps(trained):
    out, result = trained
    whole = [summary for summary in open_run(out).summaries if not summary.cut_short]
    kept, seen = sum(summary.id is not None for summary in whole), len(whole)
    assert f"episodes {seen}, kept {kept}\n" in result.stdout
    assert f"recorder view '{out}'" in result.stdout
    assert "\x1b" not in result.stdout
    assert result.stderr == ""
    events = EventAccumulator(str(out / "tensorboard")).Reload()
    assert events.Scalars("episodes/seen")[-1].value == seen
    assert [event.step for event in events.Scalars("learner/entropy")] == [*range(512, 3073, 512)]


@pytest.mark.slow
def test_a_terminal_gets_a_bar(tmp_path):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(job_command(*QUICK), stdout=theirs, cwd=tmp_path, env=environment) as job:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how a terminal says that it has ended
            while data := os.read(ours, 4096):
                shown += data
    assert job.returncode == 0
    assert "━" in shown.decode()
    assert len(open_run(*(tmp_path / "runs").iterdir()))


@pytest.mark.slow
def test_real_montezuma_has_every_column(montezuma):
    episode = open_run(montezuma)["1:0"]
    heads = [
        f"{n}_{k}" for n in ("values", "advantages", "returns") for k in ("extrinsic", "intrinsic")
    ]
    assert set(episode.columns) == {
        *("observations", "actions", "rewards", "room", "entropy", *heads),
        *("intrinsic_rewards", "intrinsic_rewards_normalized"),
    }
    frames, summary = episode["observations"], episode.summary
    assert frames.shape == (50, 4, 84, 84)
    assert np.array_equal(episode.final_observation[:3], frames[-1, 1:])
    assert (summary.rooms, summary.terminated, summary.truncated) == ({1}, False, True)
    assert (episode["intrinsic_rewards"] > 0).all()
    np.testing.assert_allclose(episode["entropy"], np.log(18), atol=0.1)
    sums = episode["values_intrinsic"] + episode["advantages_intrinsic"]
    assert np.array_equal(episode["returns_intrinsic"], sums)


@pytest.mark.slow
def test_ppo_learns_cartpole_without_a_bonus(tmp_path, job):
    job("--config", "cartpole", "--total-steps", "2e4", "--out", tmp_path)
    scores = open_run(tmp_path).table()["score"]
    assert scores[:30].mean() < 40
    assert np.nanmean(scores[-30:]) > 80
    assert not [name for name in open_run(tmp_path)[0].columns if "intrinsic" in name]
    assert load_config(str(tmp_path / "config.toml")).total_steps == 20_000


@pytest.mark.slow
def test_atari_scores_are_not_clipped(tmp_path, job):
    flags = "--env ALE/SpaceInvaders-v5 --num-envs 2 --max-episode-steps 150 --total-steps 320"
    job(*flags.split(), "--policy", "ppo", "--epochs", 1, "--keep", "all", "--out", tmp_path)
    best = max(open_run(tmp_path), key=lambda episode: episode.summary.score)
    assert best.summary.score == best["rewards"].sum() >= best["rewards"].max() >= 5
    assert "room" not in best


@pytest.mark.slow
def test_random_play_needs_no_extra_and_a_learner_says_which_it_needs(tmp_path):
    bare = patched_trainer(without("torch", "ale_py", "minigrid", "cv2", "tensorboard", "av"))
    train(*QUICK, "--out", tmp_path / "run", ranks=2, program=bare)
    assert {s.rank for s in open_run(tmp_path / "run").summaries} == {0, 1}
    for flags in (["--config", "cartpole"], ["--policy", "random"]):
        assert (
            'pip install ".[train]"' in train(*flags, program=bare, status=2, cwd=tmp_path).stderr
        )


@pytest.mark.slow
def test_a_missing_mpi_library_names_the_install_command(tmp_path):
    options = {"env": {"MPI4PY_LIBMPI": str(tmp_path / "libmpi.so")}, "cwd": tmp_path}
    assert train(*QUICK, ranks=2, status=2, **options).stderr.count('pip install ".[mpich]"') == 1
    assert "Done." in train(*QUICK, **options).stdout  # one rank needs no MPI


@pytest.mark.slow
def test_an_exception_in_one_rank_ends_the_job(tmp_path):
    code = """
import os, launch.agents
if os.environ["PMI_RANK"] == "1":
    launch.agents.RandomAgent.learn = lambda *a: 1 / 0
"""
    result = train(*QUICK, "--out", tmp_path, ranks=3, program=patched_trainer(code), status=1)
    assert "Rank 1 failed:\nTraceback" in result.stderr
    assert "ZeroDivisionError" in result.stderr


@pytest.mark.slow
def test_a_launcher_of_another_mpi_is_detected(tmp_path):
    foreign = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "4"}
    message = train(env=foreign, status=2, cwd=tmp_path).stderr
    assert "srun started 4 ranks, but MPI sees 1" in message
    assert "--mpi=pmix" in message
    assert "mpirun" not in message
    foreign = {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "4"}
    assert "does not belong" in train(env=foreign, status=2, cwd=tmp_path).stderr
    foreign = {"TORCHELASTIC_RUN_ID": "a", "RANK": "0", "WORLD_SIZE": "4"}
    assert "torchrun started 4 ranks" in train(env=foreign, status=2, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_ranks_that_wait_long_say_so():
    code = """
import time, launch.collectives
world = launch.collectives.join_world()
launch.collectives.PATIENCE_SECONDS = 0.6
time.sleep(1.5 * (world.rank == 1))
world.gather(None)
"""
    lines = train(ranks=3, program=["-c", code]).stderr.splitlines()
    assert {line.split()[2] for line in lines} == {"0", "2"}
    assert lines[0].endswith("for 0.01 minutes. A rank that does not say so is slow or hangs.")


def test_open_mpis_terminal_gets_plain_lines(tmp_path, job, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "1")
    shown = job(*QUICK, "--out", tmp_path).out
    assert "\n256/2,000 steps" in shown
    assert "━" not in shown


@pytest.mark.slow
def test_help_is_printed_once():
    result = run([MPIRUN, "-n", 2, sys.executable, "-m", "launch.train", "--help"])
    assert (result.returncode, result.stdout.count("--sticky-actions")) == (0, 1)


@pytest.mark.slow
def test_max_size_bounds_the_files_of_all_ranks_and_keeps_every_summary(tmp_path):
    flags = ["--config", "cartpole", "--policy", "random", "--total-steps", 30_000, "--keep", "all"]
    train(*flags, "--max-size", "2MB", "--out", tmp_path / "run", ranks=2)
    found = open_run(tmp_path / "run")
    assert 4 * 10**5 < sum(path.stat().st_size for path in found.path.glob("*.hdf5")) <= 2 * 10**6
    assert sum(summary.length for summary in found.summaries) > 29_000
    assert len(found) < len(found.summaries) / 2
    assert max(episode.summary.score for episode in found) == np.nanmax(found.table()["score"])

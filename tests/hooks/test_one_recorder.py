"""Both hooks have one default and one clock, and a process has one file in a folder."""

import inspect
import shutil

import numpy as np
import pytest

from recorder import Best, EpisodeEnd, Recorder, open_run, wrap
from support import ROOT, Toy, add_episode, keep_all


def test_both_hooks_keep_the_same_episodes_by_default(tmp_path):
    class Pays(Toy):
        def step(self, action):
            return self.observe(), scores[self.episode], True, False, {}

    scores = (np.random.default_rng(0).random(500) * 0.9).tolist()
    with wrap(Pays(), tmp_path / "env") as env, Recorder(tmp_path / "buffers", 1) as recorder:
        for score in scores:
            env.reset(), env.step(0)
            add_episode(recorder, {"rewards": [score]})
    found = [
        [(s.id, s.reason, s.job_start, s.job_step) for s in open_run(tmp_path / name).summaries]
        for name in ("env", "buffers")
    ]
    assert found[0] == found[1]
    assert all(found[1][at][0] for at in np.argsort(scores)[-10:])


@pytest.mark.parametrize(("keep", "size"), [(None, 5 * 10**9), (keep_all, None)])
def test_only_the_default_rule_has_a_default_size(tmp_path, keep, size):
    with wrap(Toy(), tmp_path / "a", keep=keep) as env, Recorder(tmp_path, 1, keep=keep) as own:
        assert env._recording._run.settings.max_size == own._run.settings.max_size == size


def test_a_recorders_step_counts_the_rows_of_its_rank_times_the_ranks(tmp_path):
    mask = np.array([[1, 1, 1], [1, 0, 1]], bool)
    ends = [EpisodeEnd(env=0, stop=2), EpisodeEnd(env=1)]
    for envs in (2, 4):
        with Recorder(tmp_path, envs, num_ranks=4, resume=True) as recorder:
            for lump in range(0, envs, 2):
                recorder.record(
                    {"x": mask}, layout="env_major", mask=mask, ends=ends, first_env=lump
                )
    steps = [(s.job_start, s.job_step) for s in open_run(tmp_path).summaries]
    assert steps == [(0, 12), (0, 20), (12, 20), *[(20, 44), (20, 60)] * 2, (44, 60), (44, 60)]


def test_ranks_of_unknown_number_count_by_their_files(tmp_path, cli):
    for rank in range(3):
        with Recorder(tmp_path / "run", 1, rank=rank) as recorder:
            add_episode(recorder, {"x": [0, 0]})
    cli("copy", tmp_path / "run", "--out", tmp_path / "one", "--rank", 1)
    for name in ("run", "one"):
        assert {summary.job_step for summary in open_run(tmp_path / name).summaries} == {6}


def test_a_resume_with_more_envs_leaves_the_steps_of_an_older_format(tmp_path):
    folder = shutil.copytree(ROOT / "tests/golden/format-2/library", tmp_path / "run")
    before = [summary.job_step for summary in open_run(folder).summaries]
    with Recorder(folder, 8, rank=1, resume=True) as recorder:
        add_episode(recorder, {"x": [0, 0]})
    assert [s.job_step for s in open_run(folder).summaries] == [*before, max(before) + 32]


def test_envs_share_a_file_whatever_their_metadata(tmp_path):
    envs = [wrap(Toy(1), tmp_path, metadata={"seed": i, f"own{i}": i}) for i in range(3)]
    for env in envs:
        env.reset(), env.step(0)
    for env in envs:
        env.close()
    assert [path.name for path in tmp_path.glob("*.hdf5")] == ["episodes_0.hdf5"]
    assert open_run(tmp_path).metadata == {"seed": 0, "own0": 0, "own1": 1, "own2": 2}


@pytest.mark.parametrize(
    "other",
    [{"keep": Best(2)}, {"track": ["actions"]}, {"stats": {"n": ("actions", "sum")}}, {"rank": 4}],
)
def test_other_rules_beside_an_open_env_are_refused(tmp_path, other):
    with wrap(Toy(), tmp_path), pytest.raises(ValueError, match=f"another {min(other)}"):
        wrap(Toy(), tmp_path, **other)
    wrap(Toy(), tmp_path, **other).close()


@pytest.mark.parametrize("hook", [wrap, Recorder])
def test_no_hook_swallows_an_argument(hook):
    kinds = {parameter.kind for parameter in inspect.signature(hook).parameters.values()}
    assert inspect.Parameter.VAR_KEYWORD not in kinds

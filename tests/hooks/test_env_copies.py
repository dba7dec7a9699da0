"""The copies that a planner makes of an env do no harm, and the recorder makes none itself."""

import copy
import pickle
from contextlib import closing

import gymnasium
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from recorder import Recorder, open_run, wrap
from support import Toy, keep_all


class Picklable(Toy):
    def __init__(self):
        super().__init__(info=self.no_info)

    def no_info(self, t):
        return {}


@pytest.mark.parametrize("on_error", ["warn", "raise"])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda envs: pickle.loads(pickle.dumps(envs))])
def test_a_copy_of_a_vector_env_leaves_the_run_alone(tmp_path, on_error, clone):
    envs = wrap(SyncVectorEnv([Picklable] * 2), tmp_path, on_error=on_error)
    envs.reset()
    for _ in range(12):
        planner = clone(envs)
        assert sum(planner.step([1, 1])[2].sum() for _ in range(4)) == 2
        planner.close()
        envs.step(actions=[0, 0])
    envs.close()
    run = open_run(tmp_path)
    assert [summary.length for summary in run.summaries] == [3] * 6
    assert all(episode["actions"].tolist() == [0, 0, 0] for episode in run)


def test_a_copy_of_a_vector_env_records_once_it_is_reset(tmp_path):
    with closing(wrap(SyncVectorEnv([Toy]), tmp_path)) as envs:
        envs.reset()
        with closing(copy.deepcopy(envs)) as other:
            other.reset()
            for _ in range(3):
                other.step([1])
    assert [(s.env, s.length) for s in open_run(tmp_path).summaries] == [(1, 3)]


def test_a_copy_of_a_recorder_is_closed(tmp_path):
    with Recorder(tmp_path, 1) as recorder:
        twin = copy.deepcopy(recorder)
        with pytest.raises(ValueError, match="is closed"):
            twin.record_step({"rewards": [5.0]}, ends=[True])
        twin.close()
        recorder.record_step({"rewards": [1.0]}, ends=[True])
    assert [summary.score for summary in open_run(tmp_path).summaries] == [1]


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_no_env_is_made_to_learn_the_workers_specs(tmp_path, cli, context):
    def make(steps):
        with (tmp_path / "made").open("a") as log:
            log.write("x")
        env = gymnasium.make("CartPole-v1", max_episode_steps=steps)
        return env if steps == 3 else gymnasium.wrappers.TransformReward(env, lambda r: r)

    envs = AsyncVectorEnv([lambda: make(3), lambda: make(4)], context=context)
    made = (tmp_path / "made").read_text()
    with closing(wrap(envs, tmp_path / "run", keep=keep_all)) as envs:
        envs.reset(seed=0)
        for _ in range(4):
            envs.step([0, 1])
    assert (tmp_path / "made").read_text() == made
    replay = cli("replay", tmp_path / "run")
    assert "1 of 1 episode replayed exactly" in replay.out
    assert "Skipped 1 episode" in replay.err

"""Vector envs that are not Gymnasium's own. EnvPool and JAX come with `make test-heavy`."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
import torch
from ale_py.vector_env import AtariVectorEnv
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from hooks.strict import kept_summaries, recording, strict_wrap
from recorder import open_run, wrap
from recorder._envs.spaces import SpaceColumns

pytestmark = pytest.mark.slow


class Simulator:
    """A stand-in for a GPU simulator: tensors that it reuses, and episodes of 2 and 3 steps."""

    num_envs = 2
    single_observation_space = spaces.Dict(policy=spaces.Box(0, 9, (1,)))
    single_action_space = observation_space = action_space = spaces.Box(-1, 1, (1,))

    def __init__(self):
        self.t, self.rewards = torch.zeros(2, 1), torch.zeros(2)

    def reset(self, *, seed=None, options=None):
        self.t[(options or {}).get("env_idx", slice(None))] = 0
        return {"policy": self.t}, {}

    def advance(self, actions):
        self.t += 1
        self.rewards[:] = actions[:, 0].detach()
        return self.t[:, 0] == torch.tensor([2, 3])


class LikeIsaacLab(Simulator, gymnasium.Env):
    is_vector_env = True

    def step(self, actions):
        done = self.advance(actions)
        self.t[done] = 0
        return (
            {"policy": self.t},
            self.rewards,
            done,
            torch.zeros(2),
            {"log": {"mean": torch.ones(())}},
        )


class LikeManiSkill(Simulator, VectorEnv):
    auto_reset = None

    def __init__(self, auto_reset):
        super().__init__()
        self.auto_reset = auto_reset

    def step(self, actions):
        done = self.advance(actions)
        info = {"success": done.clone()}
        if self.auto_reset and done.any():
            finals = {"final_observation": {"policy": self.t.clone()}, "final_info": info}
            info = {"success": torch.zeros(2, dtype=bool), **finals}
            info |= {f"_{key}": done for key in finals}
            self.t[done] = 0
        return {"policy": self.t}, self.rewards, done, torch.zeros(2, dtype=bool), info


def simulate(folder, inner, **options):
    with recording(inner, folder, **options) as envs:
        envs.reset()
        for t in range(4):
            done = envs.step(torch.full((2, 1), t / 2, dtype=torch.bfloat16, requires_grad=True))[2]
            if getattr(inner, "auto_reset", None) is False and done.any():
                envs.reset(options={"env_idx": done.nonzero()[:, 0]})
    run = open_run(folder)
    assert [e["observations/policy"].ravel().tolist() for e in run] == [[0, 1], [0, 1, 2], [0, 1]]
    assert [e["rewards"].tolist() for e in run] == [[0, 0.5], [0, 0.5, 1], [1, 1.5]]
    assert run[0]["actions"].dtype == np.float32
    return run


def test_isaac_labs_conventions(tmp_path, caplog):
    run = simulate(tmp_path, LikeIsaacLab())
    assert [episode.final_observation for episode in run] == [None] * 3
    assert ["no final observation" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("base", [gymnasium.Env, VectorEnv])
def test_the_mode_that_another_env_left_in_shared_metadata_is_ignored(tmp_path, monkeypatch, base):
    monkeypatch.setitem(base.metadata, "autoreset_mode", AutoresetMode.NEXT_STEP)
    inner = LikeIsaacLab()
    inner.metadata = base.metadata
    assert len(simulate(tmp_path, inner)) == 3


@pytest.mark.parametrize("auto_reset", [True, False])
def test_maniskills_conventions(tmp_path, auto_reset, caplog):
    def columns(observation, info):
        return {"cell": observation["policy"][:, 0] + 10 * info["success"]}

    run = simulate(tmp_path, LikeManiSkill(auto_reset), info_keys=["success"], columns=columns)
    assert [episode.final_observation["policy"].item() for episode in run] == [2, 3, 2]
    assert run[1]["infos/success"].tolist() == [False, False, True]
    assert run[1]["cell"].tolist() == [1, 2, 13]
    assert not caplog.messages


def test_maniskills_final_info_is_the_steps_info_for_all_envs(tmp_path):
    class Timed(LikeManiSkill):
        def step(self, actions):
            elapsed = self.t[:, 0] + 1
            *values, info = super().step(actions)
            info["elapsed"] = torch.full((2,), -1.0) if "final_info" in info else elapsed
            info.get("final_info", {})["elapsed"] = elapsed
            return *values, info

    def columns(observation, info):
        return {"twice": 2 * info["elapsed"]}

    episode = simulate(tmp_path, Timed(True), info_keys=["elapsed"], columns=columns)[1]
    assert (episode["infos/elapsed"].tolist(), episode["twice"].tolist()) == ([1, 2, 3], [2, 4, 6])


def test_a_bare_maniskill_env_never_resets_itself_whatever_its_metadata_says(tmp_path):
    class Bare(Simulator, gymnasium.Env):
        __module__ = "mani_skill.envs"
        metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

        def step(self, actions):
            self.advance(actions)
            return {"policy": self.t}, self.rewards, self.t[:, 0] >= 2, torch.zeros(2), {}

    with recording(Bare(), tmp_path) as envs:
        envs.reset()
        for _ in range(5):
            envs.step(torch.zeros(2, 1))
    assert [summary.length for summary in open_run(tmp_path).summaries] == [2, 2]


@pytest.mark.parametrize("is_isaac_lab", [True, False])
def test_a_final_observation_without_a_final_info(tmp_path, caplog, is_isaac_lab):
    class WithFinals(LikeIsaacLab):
        is_vector_env = is_isaac_lab

        def step(self, actions):
            final = {"policy": self.t + 1}
            *values, info = super().step(actions)
            return *values, info | {"final_obs": final, "success": values[2]}

    def columns(observation, info):
        return {"cell": observation["policy"][:, 0]}

    options = {"info_keys": ["success"], "columns": columns, "autoreset_mode": "same_step"}
    episode = simulate(tmp_path, WithFinals(), **options)[1]
    assert episode.final_observation["policy"].item() == 3
    if is_isaac_lab:
        assert episode["cell"].tolist() == [1, 2, 3]
        assert (episode["infos/success"].tolist(), caplog.messages) == ([False, False, True], [])
    else:
        assert episode["_cell"].tolist() == episode["infos/_success"].tolist() == [1, 1, 0]
        assert ["no final_info" in message for message in caplog.messages] == [True]
    assert "infos" not in episode._stored.reset


def random_play(envs, steps):
    """All that a vector env returns for seeded random actions."""
    random = np.random.default_rng(0)
    envs.reset(seed=0)
    actions = random.integers(envs.single_action_space.n, size=(steps, envs.num_envs))
    return [envs.step(batch) for batch in actions]


def recorded_play(folder, inner, steps):
    with recording(inner, folder) as envs:
        results = random_play(envs, steps)
    return open_run(folder), results


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_lost_lives_that_reset_nothing_end_nothing(tmp_path, mode):
    def games(name, **options):
        options |= {"reward_clipping": False, "repeat_action_probability": 0.0}
        inner = gymnasium.make_vec(
            "ALE/Breakout-v5", 1, num_threads=1, autoreset_mode=mode, **options
        )
        run, results = recorded_play(tmp_path / name, inner, 450)
        return [(s.length, s.score) for s in kept_summaries(run)], sum(r[2].item() for r in results)

    plain, reported = games("plain"), games("lives", life_loss_info=True)
    assert reported[0] == plain[0]
    assert reported[1] > len(plain[0]) >= 1
    lives, num_ends = games("episodic", episodic_life=True)
    assert len(lives) == num_ends > 5


def test_episodes_that_are_single_lives_get_a_warning(tmp_path, caplog):
    options = {"num_threads": 1, "reward_clipping": False, "episodic_life": True}
    recorded_play(tmp_path, gymnasium.make_vec("ALE/Breakout-v5", 1, **options), 1)
    assert "each recorded episode is one life" in caplog.text


def test_an_atari_vector_env_that_may_clip_is_refused_and_the_way_on_works(tmp_path):
    def made(**options):
        return gymnasium.make_vec("ALE/SpaceInvaders-v5", 1, num_threads=1, **options)

    for inner in (made(), AtariVectorEnv("space_invaders", 1)):
        with pytest.raises(ValueError, match="reward_clipping=False"):
            wrap(inner, tmp_path)
    recorded = wrap(made(reward_clipping=False), tmp_path)
    with closing(gymnasium.wrappers.vector.ClipReward(recorded, -1, 1)) as envs:
        clipped = sum(result[1][0] for result in random_play(envs, 200))
    score = open_run(tmp_path)[0].summary.score
    assert (score >= 5 * clipped > 0, score % 5) == (True, 0)


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("CartPole-v1", {}),
        ("Breakout-v5", {"episodic_life": True, "reward_clip": True}),
        ("SpaceInvaders-v5", {"episodic_life": True, "reward_clip": True}),
    ],
)
def test_envpool_gives_whole_games_with_raw_scores(tmp_path, task, options):
    envpool = pytest.importorskip("envpool")

    def make():
        return envpool.make(task, "gymnasium", num_envs=2, seed=0, **options)

    run, results = recorded_play(tmp_path, make(), 900)
    for ours, bare in zip(results, random_play(make(), 900), strict=True):
        np.testing.assert_equal(ours[:4], bare[:4])
    expected, scores = [], np.zeros(2)
    for _, rewards, terminated, truncated, info in results:  # as EnvPool's own examples count
        scores += info.get("reward", rewards)
        for env in np.flatnonzero(info.get("terminated", terminated) | truncated):
            expected.append((env, info["elapsed_step"][env], scores[env]))
            scores[env] = 0
    assert [(s.env, s.length, s.score) for s in kept_summaries(run)] == expected
    assert len(expected) >= 2


def test_envpool_in_its_async_mode_is_refused(tmp_path):
    pool = pytest.importorskip("envpool").make("CartPole-v1", "gymnasium", num_envs=4, batch_size=2)
    with pytest.raises(ValueError, match="batch_size"):
        strict_wrap(pool, tmp_path)


def test_jax_arrays(tmp_path):
    jnp = pytest.importorskip("jax.numpy")
    pytest.importorskip("flax")
    with recording(gymnasium.make_vec("phys2d/CartPole-v1", 3), tmp_path) as envs:
        envs.reset(seed=0)
        ends = 0
        for _ in range(30):
            envs.annotate(values=jnp.full(3, 1.5, jnp.bfloat16))
            ends += int(envs.step(jnp.ones(3, int))[2].sum())
    run = open_run(tmp_path)
    assert len(run) == ends > 3
    np.testing.assert_array_equal(run[0]["values"], np.full(len(run[0]), 1.5, "f4"), strict=True)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_numpy_arrays_of_jaxs_narrow_floats_become_float32(name):
    value = np.array([0.5, 1.5], getattr(pytest.importorskip("ml_dtypes"), name))
    copied = SpaceColumns(spaces.Box(0, 2, (2,)), "actions").copy(value)
    np.testing.assert_array_equal(copied["actions"], np.float32([0.5, 1.5]), strict=True)

"""The stats that come from infos are those of a plain list, around every kind of env."""

import copy
import enum
import functools

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from recorder import open_run, wrap
from support import Toy


class Course(gymnasium.Env):
    """Notes the stats of each of its episodes. Its one info is reused, and `0` is no float."""

    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, seed):
        self.random, self.info, self.truth = np.random.default_rng(seed), {}, []

    def tell(self, **values):
        self.info.clear()
        self.info.update(values)
        return self.info

    def reset(self, *, seed=None, options=None):
        level, side = int(self.random.integers(3)), str(self.random.choice(["left", "right"]))
        self.now = {"start.level": level, f"start.side={side}": 1}
        self.left, self.is_new = self.random.integers(1, 6), True
        return 0, self.tell(level=level, side=side, nearest=np.inf)

    def step(self, action):
        if self.is_new:
            self.truth.append(self.now)
        self.left, self.is_new, now = self.left - 1, False, self.now
        run, bonus = np.float32(self.random.normal()), [0, 4.5][self.random.integers(2)]
        success, cause = self.random.random() < 0.2, ["fell", "lava"][self.random.integers(2)]
        for name in [name for name in now if name.startswith("final.")]:
            del now[name]
        now["sum.reward_run"] = now.get("sum.reward_run", 0) + float(run)
        now["sum.rewards.bonus"] = now.get("sum.rewards.bonus", 0) + bonus
        now["any.success"] = now.get("any.success", False) or success
        now |= {"final.reward_run": float(run), "final.rewards.bonus": bonus}
        now |= {"final.success": success, f"final.cause={cause}": 1}
        info = self.tell(reward_run=run, rewards={"bonus": bonus}, success=success, cause=cause)
        return 0, 1.0, bool(self.left == 0), False, info


class Native(VectorEnv):
    """A vector env whose single envs nobody can reach. It batches a list of their infos."""

    def __init__(self, makers, autoreset_mode):
        self._envs, self.num_envs = [make() for make in makers], len(makers)
        self.single_observation_space = self.single_action_space = Course.action_space
        self.metadata, self._mode = {"autoreset_mode": autoreset_mode}, autoreset_mode

    def reset(self, *, seed=None, options=None):
        mask = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        self._over = [False] * self.num_envs if mask.all() else self._over & ~mask
        infos = [env.reset()[1] if x else {} for env, x in zip(self._envs, mask, strict=True)]
        return np.zeros(self.num_envs, int), copy.deepcopy(infos)

    def step(self, actions):
        ends, infos = np.zeros(self.num_envs, bool), []
        for at, env in enumerate(self._envs):
            if self._over[at]:
                infos.append(copy.deepcopy(env.reset()[1]))
                continue
            _, _, ends[at], _, info = copy.deepcopy(env.step(0))
            if ends[at] and self._mode == AutoresetMode.SAME_STEP:
                info = {"final_info": info, "final_obs": 0, **env.reset()[1]}
            infos.append(info)
        self._over = ends & (self._mode != AutoresetMode.SAME_STEP)
        return np.zeros(self.num_envs, int), np.ones(self.num_envs), ends, ends & False, infos


def stats_of(folder, env=0):
    return [dict(each.stats) for each in open_run(folder).summaries if each.env == env]


def plain(stats):
    """A flag is left out where it is false."""
    return [{k: v for k, v in each.items() if v or "=" not in k} for each in stats]


def test_a_single_env_has_the_stats_of_a_plain_list(tmp_path):
    course = Course(0)
    with wrap(course, tmp_path, on_error="raise") as env:
        env.reset()
        for step in range(200):
            if env.step(0)[2] or step % 17 == 0:
                env.reset()
    assert plain(stats_of(tmp_path)) == course.truth


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", ["sync", "async", "wrapped", "native"])
def test_a_vector_env_has_them_too_also_where_a_reset_cuts_an_episode_short(tmp_path, kind, mode):
    cls = {"async": AsyncVectorEnv, "native": Native}.get(kind, SyncVectorEnv)
    base = cls([functools.partial(Course, seed) for seed in range(3)], autoreset_mode=mode)
    inner = gymnasium.vector.VectorWrapper(base) if kind == "wrapped" else base
    envs = wrap(inner, tmp_path, on_error="raise")
    envs.reset()
    for step in range(100):
        ends = envs.step(np.zeros(3, int))[2]
        if step % 17 == 0 or (step == 99 and kind == "async"):  # no worker is asked at a close
            envs.reset()
        elif mode == AutoresetMode.DISABLED and ends.any():
            envs.reset(options={"reset_mask": ends})
    truths = [env.truth for env in base._envs] if kind == "native" else base.get_attr("truth")
    envs.close()
    assert [plain(stats_of(tmp_path, env)) for env in range(3)] == list(truths)


def play(folder, infos, **options):
    """An episode of one step for each last info."""
    last = iter(infos)
    toy = Toy(1, info=lambda t: next(last) if t else {})
    with wrap(toy, folder, on_error="raise", **options) as env:
        for _ in infos:
            env.reset()
            env.step(0)
    return plain(stats_of(folder))


def test_a_key_has_flags_for_its_first_sixteen_texts_and_one_for_all_others(tmp_path):
    stats = play(tmp_path, [{"map": f"m{n}"} for n in [*range(18), 3]])
    names = [*(f"m{n}" for n in range(16)), "(other)", "(other)", "m3"]
    assert stats == [{f"final.map={name}": 1} for name in names]


def test_only_short_texts_are_flags_and_none_has_a_secret_or_a_path(tmp_path):
    cause = enum.Enum("Cause", "FELL")
    info = {"a": cause.FELL, "b": "x" * 41, "c": "two\nlines", "d": "", "e": "up/down"}
    info |= {"api_key": "abc", "password": 1234, "map": "/home/alice/maps/maze"}
    names = ["final.a=FELL", "final.e=up.down", "final.map=....maze"]
    assert play(tmp_path, [info]) == [dict.fromkeys(names, 1)]


def test_outcomes_false_turns_them_all_off(tmp_path):
    with wrap(Course(0), tmp_path, outcomes=False) as env:
        env.reset()
        env.step(0)
    assert stats_of(tmp_path) == [{}]


def test_the_terms_of_hopper_add_up_to_its_score(tmp_path):
    pytest.importorskip("mujoco")
    with wrap(gymnasium.make("Hopper-v5"), tmp_path) as env:
        env.reset(seed=0)
        while not env.step(np.ones(3, np.float32))[2]:
            pass
    (summary,) = open_run(tmp_path).summaries
    terms = {name: x for name, x in summary.stats.items() if name.startswith("sum.")}
    assert terms["sum.reward_survive"] == summary.length - 1
    assert sum(terms.values()) == pytest.approx(summary.score)

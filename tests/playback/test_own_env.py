import importlib
import sys

import gymnasium
import numpy as np
import pandas as pd
import pytest

from drawing_envs import Counter, bars
from recorder import open_run, wrap
from recorder._recording.envs import no_video
from support import contents, decode, keep_all, one_episode

LAB = """
import sys, gymnasium, numpy as np, recorder

PAY, EXITS = 1.0, False

class Stairs(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 99, (1,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, level=1, table=None):
        self.level = level if table is None else int(table["level"][0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, np.float32), {{"level": self.level}}

    def step(self, action):
        self.t += 1
        if EXITS:
            sys.exit(3)
        return np.float32([self.t * self.level]), PAY, self.t == 3, False, {{}}

    def render(self):
        return np.full((8, 8, 3), 10 * self.t * self.level, np.uint8)

class Noisy(Stairs):
    def step(self, action):
        return np.random.rand(1).astype(np.float32), *super().step(action)[1:]

class Annotating(gymnasium.ObservationWrapper):
    def observation(self, observation):
        self.env.annotate(value=1.0)
        return observation + 50

def train_env():
    return Annotating(recorder.wrap(Stairs(), {folder!r}, keep=lambda summary: True))

def with_recorder():
    recorder.Recorder({folder!r}, 1, resume=True).record_step({{"rewards": [1]}}, ends=[True])
    return Stairs()

def by_level(summary):
    return Stairs(int(summary.stats["start.level"]))
"""


@pytest.fixture
def lab(tmp_path, monkeypatch):
    (tmp_path / "lab.py").write_text(LAB.format(folder=str(tmp_path / "run")))
    monkeypatch.syspath_prepend(tmp_path)
    no_video._warn.cache_clear()
    yield importlib.import_module("lab")
    del sys.modules["lab"]
    gymnasium.registry.pop("Lab-v0", None)


def play(env, levels=(1,)):
    with env:
        for level in levels:
            env.unwrapped.level = level
            env.reset()
            while not env.step(0)[2]:
                pass


def test_a_curriculum_replays_in_the_env_that_the_user_makes(lab, tmp_path, cli, caplog):
    folder = tmp_path / "run"
    play(wrap(lab.Stairs(), folder, keep=keep_all, observations=True), levels=(1, 2))
    (warning,) = caplog.messages
    assert ("film=True" in warning, "make_env" in warning) == (True, True)
    for command in (["replay", folder], ["video", folder, "0:1", "--out", tmp_path / "a.mp4"]):
        assert "use --env module:function" in cli(*command, status=2).err

    episode = open_run(folder, make_env=lab.by_level).select(min_step=4)[0]
    assert episode.frames()[:, 0, 0, 0].tolist() == [0, 20, 40, 60]
    assert episode.restore(2)[1].tolist() == [4]
    own = ["--env", "lab:by_level"]
    assert "2 of 2 episodes replayed exactly" in cli("replay", folder, *own).out
    assert "in your env" in cli("video", folder, "0:1", "--out", tmp_path / "a.mp4", *own).out
    cli("report", folder, "--out", tmp_path / "a.html", *own)
    assert "From a replay in your env" in (tmp_path / "a.html").read_text()
    cli("export", folder, "--format", "rollout", "--out", tmp_path / "rollouts", *own)
    assert [x[0, 0, 0] for x in decode(tmp_path / "rollouts/episode_0_1.mp4")] == [0, 20, 40]
    assert "your function makes" in cli("replay", folder, "--env", "lab:Stairs", status=1).out


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lab", "expected module:function"),
        ("absent_lab:make", "No module named 'absent_lab'). Run this from its folder"),
        ("lab:absent", "It must define the function"),
        ("lab:PAY", "is a float, expected a function"),
        ("lab:Annotating", "your function raised TypeError"),
        ("builtins:dict", "your function returned a dict"),
    ],
)
def test_a_function_that_makes_no_env_is_named(lab, tmp_path, cli, name, message):
    play(lab.train_env())
    assert message in cli("replay", tmp_path / "run", "--env", name, status=2).err


@pytest.mark.parametrize(
    "flags", ["--env lab:train_env", "--env lab:with_recorder", "--allow-import"]
)
def test_watching_never_records_and_plays_the_env_that_wrap_was_given(lab, tmp_path, cli, flags):
    gymnasium.register("Lab-v0", "lab:train_env")
    play(gymnasium.make("Lab-v0"))
    before = contents(tmp_path / "run")
    assert "1 of 1 episode replayed exactly" in cli("replay", tmp_path / "run", *flags.split()).out
    assert contents(tmp_path / "run") == before


def test_an_outer_make_changes_the_spec_for_the_trainer_and_not_for_the_run(lab, tmp_path, cli):
    gymnasium.register("Lab-v0", lambda: wrap(gymnasium.make("CartPole-v1"), tmp_path / "run"))
    env = gymnasium.make("Lab-v0")
    play(env)
    assert env.spec.id == "Lab-v0"
    assert "CartPole-v1" in cli("show", tmp_path / "run").out
    cli("replay", tmp_path / "run")


def test_a_picture_outlasts_an_edit_of_the_reward_but_not_an_exit(lab, tmp_path, cli):
    play(lab.train_env())
    episode, lab.PAY = open_run(tmp_path / "run", make_env=lab.Stairs)[0], 2.0
    assert episode.frames()[:, 0, 0, 0].tolist() == [0, 10, 20, 30]
    with pytest.raises(ValueError, match="reward has been edited"):
        episode.restore(3)
    lab.EXITS = True
    with pytest.raises(ValueError, match="the env raised SystemExit: 3"):
        episode.frames()


def test_every_way_to_replay_names_a_global_generator(lab, tmp_path, cli):
    play(wrap(lab.Noisy(), tmp_path / "run", observations=False))
    episode = open_run(tmp_path / "run", make_env=lab.Noisy)[0]
    for call in (episode.restore, episode.frames):
        with pytest.raises(ValueError, match="global generator"):
            call()
    flags = ["--format", "transitions", "--out", tmp_path / "a.hdf5", "--env", "lab:Noisy"]
    assert "global generator" in cli("export", tmp_path / "run", *flags, status=2).err


@pytest.mark.parametrize("given", [{}, {"table": pd.DataFrame({"level": [3]})}])
def test_a_table_that_the_env_is_registered_with_need_not_be_stored(lab, tmp_path, cli, given):
    gymnasium.register("Lab-v0", "lab:Stairs", kwargs={"table": pd.DataFrame({"level": [2]})})
    play(wrap(gymnasium.make("Lab-v0", **given), tmp_path / "run"), levels=[3 if given else 2])
    cli("replay", tmp_path / "run", status=2 if given else 0)


def test_a_terminal_of_character_codes_is_text(tmp_path):
    screen = np.frombuffer(b"#..#.@.\0", np.uint8).reshape(1, 2, 4)
    columns = {
        "observations": {"colors": screen // 9, "chars": screen[:, ::-1], "tty_chars": screen}
    }
    assert one_episode(tmp_path, columns).frames().tolist() == ["#..#\n.@. "]


class Dawn(Counter):
    """A camera of floats that grows brighter."""

    observation_space = gymnasium.spaces.Box(0, 99, (8, 8), np.float32)

    def reset(self, **options):
        return np.eye(8, dtype=np.float32) / 99, super().reset(**options)[1]

    def step(self, action):
        return np.full((8, 8), self.t + 1, np.float32), *super().step(action)[1:]

    def render(self):
        return super().render() if self.t else None


def test_replayed_floats_have_one_scale_and_a_bad_first_frame_costs_no_other(tmp_path, caplog):
    play(wrap(Dawn(), tmp_path, observations=False))
    episode = open_run(tmp_path, make_env=Dawn)[0]
    assert episode.frames(view="agent")[:, 0, 1, 0].tolist() == [0, 51, 102, 153, 204, 255]
    np.testing.assert_array_equal(episode.frames()[..., 0], [bars(step) for step in range(6)])
    assert "cannot draw frame 0" in caplog.text

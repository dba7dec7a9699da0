"""What is kept of a crash, of the end of a process and of a NaN, and what a bad episode costs."""

import errno
import json
import os
import shutil
import signal
import sys
import time
from contextlib import closing

import gymnasium
import h5py
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from drawing_envs import needs_osmesa
from flying import size_now
from recorder import EpisodeEnd, NonFinite, Recorder, open_run, wrap
from support import ROOT, Toy, decode, keep_all, python, run

PROGRAM = """
import multiprocessing, os, signal, sys, time
import recorder
from support import Toy

def begin(hook, folder):
    "Ten episodes of three steps, and two steps of the next."
    if hook == "Recorder":
        live = recorder.Recorder(folder, 1, keep=[])
        for step in range(32):
            live.record_step({"actions": [step]}, ends=[step % 3 == 2])
        return live
    env = recorder.wrap(Toy(), folder, keep=[])
    for step in range(32):
        if step % 3 == 0:
            env.reset()
        env.step(step)
    return env

def ending(how, hook, folder):
    if how == "exiting handler":
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(7))
    if how == "returning handler":
        signal.signal(signal.SIGTERM, lambda number, frame: None)
    alive.append(begin(hook, folder))
    if how == "late handler":
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(8))
    if how == "chaining handler":
        ours = signal.getsignal(signal.SIGTERM)
        signal.signal(signal.SIGTERM, lambda *given: (ours(*given), sys.exit(9)))
    if how == "exception":
        raise ValueError("the loss is nan")
    if how == "daemon":
        ready.release()
        time.sleep(60)
    if how != "return":
        signal.raise_signal(signal.SIGTERM)

alive, context = [], multiprocessing.get_context("fork")
ready = context.Semaphore(0)
for hook in ("wrap", "Recorder"):
    for how in sys.argv[2:]:
        arguments = how, hook, f"{sys.argv[1]}/{hook}/{how}"
        worker = context.Process(target=ending, args=arguments, daemon=True)
        worker.start()
        ready.acquire() if how == "daemon" else worker.join()
        print(worker.exitcode)
ending("exception", "wrap", f"{sys.argv[1]}/wrap/main")
"""
ENDINGS = {
    "return": 0,
    "exception": 1,
    "sigterm": -signal.SIGTERM,
    "exiting handler": 7,
    "returning handler": 0,
    "late handler": 8,
    "chaining handler": 9,
    "daemon": None,
}


def test_however_a_process_ends_its_file_alone_has_the_last_moments(tmp_path, cli):
    """Nobody closes anything, and each process ends with the status that it has without us."""
    result = python(PROGRAM, tmp_path, *ENDINGS, status=1)
    assert result.stdout.split() == 2 * [*map(str, ENDINGS.values())]
    folders = list(tmp_path.glob("*/*"))
    assert len(folders) == 2 * len(ENDINGS) + 1
    for folder in folders:
        (file,) = folder.glob("episodes_*")
        (episode,) = alone = open_run(shutil.copy(file, tmp_path))
        assert (len(alone.summaries), episode["actions"].tolist()) == (11, [30, 31]), folder
        assert (episode.summary.reason, episode.summary.cut_short) == ("last moments", True)
        with h5py.File(file) as plain:
            assert plain["episode0/actions"][:].tolist() == [30, 31]
    ending = cli("show", tmp_path / "wrap/main").out.partition("How did it end?")[2]
    assert "1 episode that an error or the exit cut short" in ending
    assert ending.splitlines()[2].split()[0] == "0:0" and "last moments" in ending


@pytest.mark.parametrize("evaluation", [False, True])
def test_workers_that_their_trainer_closes_keep_the_last_moments(tmp_path, evaluation):
    """A worker cannot see the exception that passes in its trainer."""
    makers = [lambda: wrap(Toy(), tmp_path, keep=[], evaluation=evaluation)] * 2
    with closing(gymnasium.vector.AsyncVectorEnv(makers, context="fork")) as envs:
        envs.reset()
        envs.step(np.ones(2, int))
    found = open_run(tmp_path / "evaluation" if evaluation else tmp_path)
    assert [s.reason for s in found.summaries] == [None if evaluation else "last moments"] * 2


@pytest.mark.parametrize("raises", [False, True])
def test_a_close_keeps_sixteen_running_episodes_only_while_an_error_passes(tmp_path, raises):
    try:
        with closing(wrap(SyncVectorEnv([Toy] * 20), tmp_path, keep=[])) as envs:
            envs.reset()
            envs.step(np.ones(20, int))
            if raises:
                raise FloatingPointError
    except FloatingPointError:
        pass
    run = open_run(tmp_path)
    assert (len(run), len(run.summaries)) == (16 * raises, 20)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


class Steady(gymnasium.Env):
    """Episodes of four steps. In the seventh, the observation of one step is `odd`."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, at=None, odd=np.nan):
        self.at, self.odd, self.episode = at, odd, -1

    def observe(self):
        if (self.episode, self.t) != (6, self.at):
            return np.float32([self.episode, self.t])
        return np.float32([self.episode, self.odd]) if isinstance(self.odd, float) else self.odd

    def reset(self, *, seed=None, options=None):
        self.episode, self.t = self.episode + 1, 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        return self.observe(), 1.0, self.t == 4, False, {}


def act(env, action):
    return np.float32([action if (env.episode, env.t) == (6, 2) else 0])


def single(folder, env, action, **options):
    with wrap(env, folder, **options) as wrapped:
        for _ in range(10):
            wrapped.reset()
            while not wrapped.step(act(env, action))[2]:
                pass


def vector(mode):
    def play(folder, env, action, **options):
        envs = SyncVectorEnv([Steady, lambda: env], autoreset_mode=mode)
        with closing(wrap(envs, folder, **options)) as envs:
            envs.reset()
            while (env.episode, env.t) < (9, 4):
                envs.step(np.stack([np.float32([0]), act(env, action)]))

    return play


def buffers(folder, env, action, **options):
    """One block has all ten episodes."""
    rows, ends = {"observations": [], "actions": []}, []
    for number in range(10):
        observation = env.reset()[0]
        for _ in range(4):
            rows["observations"].append([observation])
            rows["actions"].append([act(env, action)])
            observation = env.step(None)[0]
        ends.append(EpisodeEnd(env=0, stop=4 * number + 4, final_observation=observation))
    with Recorder(folder, 1, **options) as recorder:
        recorder.record({k: np.array(x) for k, x in rows.items()}, layout="time_major", ends=ends)


@pytest.mark.parametrize(
    "hook",
    [single, vector(AutoresetMode.NEXT_STEP), vector(AutoresetMode.SAME_STEP), buffers],
    ids=["single", "next step", "same step", "buffers"],
)
@pytest.mark.parametrize(
    ("at", "odd", "action", "broken"),
    [
        (0, np.nan, 0, "observations"),
        (2, np.nan, 0, "observations"),
        (4, np.nan, 0, "observations"),
        (2, np.inf, 0, None),
        (None, 0, np.nan, "actions"),
        (None, 0, -np.inf, "actions"),
    ],
)
def test_the_default_rule_keeps_the_episode_with_a_nan_and_blames_no_other(
    tmp_path, hook, at, odd, action, broken
):
    hook(tmp_path, Steady(at, odd), action)
    run = open_run(tmp_path)
    blamed = [s for s in run.summaries if any(name.startswith("broken.") for name in s.stats)]
    assert len(blamed) == bool(broken)
    for summary in blamed:
        assert f"{broken} have" in summary.reason and f"broken.{broken}" in summary.stats
        assert run[summary.id]["observations"][:, 0].tolist() == [6] * 4


def test_a_nan_is_seen_where_observations_are_not_stored(tmp_path):
    single(tmp_path, Steady(2), 0, keep=NonFinite(), observations=False)
    assert [episode.summary.start_step for episode in open_run(tmp_path)] == [24]


@pytest.mark.parametrize("at", [0, 2, 4])
@pytest.mark.parametrize("odd", [None, "text", np.zeros(5), {"x": 1}], ids=repr)
def test_one_bad_observation_costs_only_its_episode_and_leaves_a_gap(tmp_path, at, odd):
    """The last observation is in no row, so it costs nothing."""
    single(tmp_path, Steady(at, odd), 0, keep=keep_all)
    run = open_run(tmp_path)
    whole = [episode["observations"].tolist() for episode in run if not episode.summary.cut_short]
    assert whole == [[[n, t] for t in range(4)] for n in range(10) if n != 6 or at == 4]
    assert len(run._index.gaps()) == (at != 4)


def test_one_slow_error_of_the_disk_pauses_recording_for_a_second_at_most(tmp_path, monkeypatch):
    now, real = [time.monotonic()], os.pwrite
    monkeypatch.setattr(time, "monotonic", lambda: now[0])

    def fail_slowly(fd, data, offset):
        if os.readlink(f"/proc/self/fd/{fd}").endswith(".journal"):
            now[0] += 30
            monkeypatch.setattr(os, "pwrite", real)
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return real(fd, data, offset)

    with wrap(Toy(1), tmp_path, keep=keep_all) as env:
        for episode in range(3):
            env.reset()
            if episode == 1:
                monkeypatch.setattr(os, "pwrite", fail_slowly)
            env.step(0)
            assert len(open_run(tmp_path)) == [1, 1, 3][episode]
            now[0] += 1.01


TRAINING = """
import hashlib, sys
import gymnasium, numpy as np, torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import SubprocVecEnv
import recorder

class Failing(gymnasium.ObservationWrapper):
    "A sensor that breaks for good in the middle of an episode."

    def __init__(self, env, after):
        super().__init__(env)
        self.left, self.is_broken = after, False

    def observation(self, observation):
        self.left -= 1
        self.is_broken |= self.left <= 0 and self.unwrapped.data.time > 0.02
        return observation * np.nan if self.is_broken else observation

def train(folder):
    def make(after):
        env = Failing(gymnasium.make("Hopper-v5"), after)
        keep = [recorder.Every(1), recorder.Best(10), recorder.NonFinite()]
        return recorder.wrap(env, folder, keep=keep, max_size="1MB") if folder else env

    envs = SubprocVecEnv([lambda: make(1900), lambda: make(np.inf)], start_method="fork")
    options = {"n_steps": 128, "batch_size": 128, "n_epochs": 4, "learning_rate": 3e-3}
    model = PPO("MlpPolicy", envs, seed=0, device="cpu", **options)
    try:
        model.learn(10**5)
    finally:
        weights = torch.nn.utils.parameters_to_vector(model.policy.parameters()).detach().numpy()
        print(model.num_timesteps, hashlib.sha256(weights).hexdigest())

torch.set_num_threads(1)
try:
    train(None)
except ValueError:
    train(sys.argv[1])
"""
WATCHING = """
import json, sys
from recorder._cli import main
for at, episode in enumerate(json.loads(sys.argv[2])):
    out = f"{sys.argv[1]}/{at}.mp4"
    assert not main(["video", sys.argv[1], episode, "--stop", "4", "--out", out])
"""


@needs_osmesa
def test_a_real_training_that_dies_of_a_nan_can_be_watched_to_its_end(tmp_path, cli):
    result = python(TRAINING, tmp_path, status=1, timeout=600)
    without_us, with_us = result.stdout.splitlines()
    assert with_us == without_us and "nan" in result.stderr.rpartition("ValueError")[2]
    assert "has been thinned" in result.stderr and size_now(tmp_path) <= 10**6
    assert sorted(path.name for path in tmp_path.glob("episodes_*")) == [
        f"episodes_{rank}.hdf5" for rank in range(2)
    ]
    steps, found = int(with_us.split()[0]), open_run(tmp_path)
    assert sum(summary.length for summary in found.summaries) == steps
    whole = [summary for summary in found.summaries if not summary.cut_short]
    best, trained = max(whole, key=lambda summary: summary.score), found.typical().summary
    early = np.mean([summary.score for summary in whole if summary.job_step < steps / 10])
    assert trained.job_step > 0.9 * steps and trained.score > 2 * early and len(found) < len(whole)

    last = found.select(where=lambda summary: "last moments" in summary.reason)
    (broken,) = last.select(where=lambda summary: "broken.observations" in summary.stats)
    assert np.isnan(broken.final_observation).all() and np.isfinite(broken["observations"]).all()
    assert broken.summary.id in cli("show", tmp_path).out.partition("How did it end?")[2].split()

    ids = json.dumps([trained.id, best.id, broken.summary.id])
    env = {"MUJOCO_GL": "osmesa", "PYTHONPATH": str(ROOT / "tests")}
    watched = run([sys.executable, "-c", WATCHING, tmp_path, ids], env=env)
    assert watched.returncode == 0, watched.stderr
    for at in range(3):
        frames = decode(tmp_path / f"{at}.mp4")
        assert frames[0].std() > 10 and not np.array_equal(frames[0], frames[-1])

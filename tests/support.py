"""What several test files need: toy envs, small runs, and real subprocesses."""

import hashlib
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import av
import gymnasium
import h5py
import numpy as np
import pytest
from gymnasium import spaces

from recorder import EpisodeEnd, Recorder, open_run, wrap

ROOT = Path(__file__).parents[1]
LEGACY = ROOT.parent / "shared" / "legacy"
MPIRUN = Path(sys.executable).with_name("mpirun")
needs_samples = pytest.mark.skipif(
    not LEGACY.is_dir(), reason="needs the older tools' sample files"
)

# Through Montezuma's first room: the key at step 117, the door at 257. Skip 4, no sticky actions.
_ROUTE = (
    "0x3 11x7 2x4 11x7 5x9 11x5 3x6 4x7 12x3 0x3 12x14 0x9 5x7 4x4 2x3 3x2 4x10 2x7 3x3 12x4 4x3 "
    "12x4 11x4 5x4 3x5 11x7 5x8 3x6 4x6 3x17 2x8 11x11 2x10 12x6 5x3 0x6 12x7 11x1 2x9 4x3 12x3 "
    "4x7 12x4 4x4"
)
ROUTE = [int(run.split("x")[0]) for run in _ROUTE.split() for _ in range(int(run.split("x")[1]))]


def chunk_place(dataset):
    """Where the first chunk of a dataset is in its file."""
    omits_user_block = h5py.version.hdf5_version_tuple < (1, 14, 4)
    return dataset.id.get_chunk_info(0).byte_offset + dataset.file.userblock_size * omits_user_block


def keep_all(summary):
    return True


def keep_whole(summary):
    return not summary.cut_short


class Toy(gymnasium.Env):
    """In episode k the observation is 10k + t, and the reward is 1."""

    observation_space = spaces.Box(0, 10_000, (1,), np.int64)
    action_space = spaces.Discrete(10)

    def __init__(self, length=3, *, reuse=False, pay_action=False, info=lambda t: {}):
        self.length, self.reuse, self.pay_action, self.info = length, reuse, pay_action, info
        self.episode, self.t, self.array = -1, 0, np.zeros(1, np.int64)

    def observe(self):
        self.array[0] = 10 * self.episode + self.t
        return self.array if self.reuse else self.array.copy()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.t = self.episode + 1, 0
        return self.observe(), self.info(0)

    def step(self, action):
        self.t += 1
        reward = float(action) if self.pay_action else 1.0
        return self.observe(), reward, self.t == self.length, False, self.info(self.t)


def add_episode(recorder, columns, **end):
    """Record one whole episode in env 0, from `[T, ...]` columns."""

    def batched(value):
        if isinstance(value, dict):
            return {name: batched(part) for name, part in value.items()}
        return tuple(map(batched, value)) if isinstance(value, tuple) else np.asarray(value)[None]

    ends = [EpisodeEnd(env=0, **end)]
    recorder.record(batched(columns), layout="env_major", ends=ends, first_env=0)


def one_episode(folder, columns, **end):
    with Recorder(folder, 1, keep=keep_all) as recorder:
        add_episode(recorder, columns, **end)
    return open_run(folder)[0]


def numbered(number):
    """The columns of an episode that can be checked from its number alone."""
    random = np.random.default_rng(number)
    length = 2 + number % 5
    return {
        "observations": random.integers(0, 4, (length, 40, 40), np.uint8),
        "actions": np.full(length, number),
    }


def write_numbered(folder, count, **options):
    with Recorder(folder, 1, keep=keep_all, **options) as recorder:
        for _ in range(count):
            add_episode(recorder, numbered(recorder.kept_episodes))


def count_numbered(episodes):
    """How many `numbered` episodes there are, after checking each."""
    count = 0
    for count, episode in enumerate(episodes, 1):
        for name, expected in numbered(count - 1).items():
            np.testing.assert_array_equal(episode[name], expected, strict=True)
    return count


def job_command(*flags, ranks=1, program=("-m", "launch.train")):
    launcher = [MPIRUN, "-n", ranks] if ranks > 1 else []
    return [str(part) for part in (*launcher, sys.executable, *program, *flags)]


def run(command, *, timeout=240, env=None, **options):
    """Killing mpirun on a timeout also ends its ranks, through their proxy."""
    command = [str(part) for part in command]
    options |= {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL}
    return subprocess.run(command, timeout=timeout, env=os.environ | (env or {}), **options)


def train(*flags, ranks=1, status=0, program=("-m", "launch.train"), **options):
    result = run(job_command(*flags, ranks=ranks, program=program), **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def python(code, *arguments, status=0, **options):
    result = run(
        [sys.executable, "-c", code, *arguments], env={"PYTHONPATH": str(ROOT / "tests")}, **options
    )
    assert result.returncode == status, result.stderr
    return result


def without(*modules):
    """Python code after which these modules cannot be imported."""
    return f"""
import sys
from importlib.machinery import PathFinder
def find_spec(name, *rest, real=PathFinder.find_spec):
    return None if name in {modules!r} else real(name, *rest)
PathFinder.find_spec = find_spec
"""


def decode(path):
    with av.open(str(path)) as file:
        return [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]


def sha256(array):
    return hashlib.sha256(np.ascontiguousarray(array).tobytes()).hexdigest()


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def patched_trainer(code):
    """The arguments for Python that run `code`, and then the trainer."""
    return ["-c", f"{code}\nimport launch.train\nraise SystemExit(launch.train.main())"]


def episode_digests(folder):
    """By id, hashes of all the columns of each kept episode."""
    return {e.summary.id: tuple(sha256(e[name]) for name in e.columns) for e in open_run(folder)}


def record_env(folder, env_id, steps=60, num_envs=2, keep=keep_whole, **options):
    """Random play of a Sync env under `wrap`. Only each env's first episode has a seed.

    By default, the episodes that the close cuts short have only a summary.
    """
    envs = gymnasium.make_vec(env_id, num_envs, "sync", **options)
    with closing(wrap(envs, folder, keep=keep, on_error="raise")) as envs:
        envs.reset(seed=1)
        envs.action_space.seed(0)
        for _ in range(steps):
            envs.step(envs.action_space.sample())
    return open_run(folder)


def edit_attribute(path, name, change):
    """Change the text of one of a rank file's attributes."""
    with h5py.File(path, "r+") as file:
        file.attrs[name] = np.bytes_(change(file.attrs[name].decode()))

"""Work that both the earlier releases and today's code can do, each in a process of its own.

`python workloads.py NAME FOLDER` prints one figure. Only the released API is used.
"""

import logging
import re
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np

from recorder import EpisodeEnd, RecordEpisodes, Recorder, open_run

FAST_ENVS, FAST_STEPS = 4096, 300


def step_fast_envs(envs: gymnasium.vector.VectorEnv) -> None:
    envs.reset(seed=0)
    for actions in np.random.default_rng(0).integers(2, size=(FAST_STEPS, FAST_ENVS)):
        envs.step(actions)


def default_rule(folder: Path) -> float:
    """CPU seconds for 4,096 native CartPoles."""
    started = time.process_time()
    with Recorder(folder, FAST_ENVS) as recorder:
        step_fast_envs(RecordEpisodes(gymnasium.make_vec("CartPole-v1", FAST_ENVS), recorder))
    return time.process_time() - started


def short_episode(folder: Path) -> float:
    """CPU seconds for a call that keeps one CartPole episode."""
    buffers = {
        "observations": np.random.default_rng(0).random((1, 22, 4), np.float32),
        "actions": np.zeros((1, 22), np.int64),
        "rewards": np.ones((1, 22)),
    }
    ends = [EpisodeEnd(env=0, terminated=True, final_observation=buffers["observations"][0, 0])]
    with Recorder(folder, 1, keep=lambda summary: True) as recorder:
        started = time.process_time()
        for _ in range(1000):
            recorder.record(buffers, layout="env_major", ends=ends)
        return (time.process_time() - started) / 1000


def scalar_columns(folder: Path) -> float:
    """CPU seconds for a call with 11 columns of 128 x 128, and episodes of random length."""
    random = np.random.default_rng(0)
    buffers = {f"column{n}": random.random((128, 128), np.float32) for n in range(9)}
    buffers |= {"actions": random.integers(18, size=(128, 128)), "rewards": buffers["column0"]}
    flags = random.random((400, 128, 128)) < 1 / 2000
    with Recorder(folder, 128, keep=lambda summary: False) as recorder:
        started = time.process_time()
        for ends in flags:
            recorder.record(buffers, layout="env_major", ends=ends)
        return (time.process_time() - started) / len(flags)


def write_pixels(folder: Path) -> float:
    """CPU seconds a step to keep 32,768 steps of Seaquest, in blocks of 8 envs and 128 steps."""
    game = gymnasium.make("ale_py:ALE/Seaquest-v5", frameskip=1)
    env = gymnasium.wrappers.FrameStackObservation(gymnasium.wrappers.AtariPreprocessing(game), 4)
    env.reset(seed=0)
    actions, frames = np.random.default_rng(0).integers(18, size=(8, 128)), []
    for action in actions.ravel():
        frame, _, is_over, *_ = env.step(action)
        frames.append(env.reset()[0] if is_over else frame)
    buffers = {"observations": np.reshape(frames, (8, 128, 4, 84, 84)), "actions": actions}
    started = time.process_time()
    with Recorder(folder, 8, keep=lambda summary: True) as recorder:
        for block in range(32):
            ends = [EpisodeEnd(env=env) for env in range(8) if block % 4 == 3]
            recorder.record(buffers, layout="env_major", ends=ends)
    return (time.process_time() - started) / (32 * actions.size)


def read_pixels(folder: Path) -> float:
    """CPU seconds a step to read those episodes whole."""
    write_pixels(folder)
    started = time.process_time()
    steps = sum(len(episode["observations"]) for episode in open_run(folder))
    return (time.process_time() - started) / steps


def resume(folder: Path) -> float:
    """CPU seconds to resume a million summaries under the default rule."""
    random, envs = np.random.default_rng(0), 10_000
    with Recorder(folder, envs, keep=lambda summary: False) as recorder:
        for _ in range(100):
            row = {
                "rewards": random.integers(50, size=envs),
                "room": random.integers(24, size=envs),
            }
            recorder.record_step(row, ends=np.ones(envs, bool))
    started = time.process_time()
    Recorder(folder, envs, resume=True).close()
    return time.process_time() - started


def many_envs(folder: Path) -> float:
    """Bytes of extra memory for 16,384 envs with 244-byte rows, after 300 steps with no end."""
    random, envs = np.random.default_rng(0), 16_384
    row = {"actions": np.zeros((envs, 12), np.float32), "rewards": np.zeros(envs, np.float32)}
    logging.disable()  # the warning that no episode ended
    with Recorder(folder, envs) as recorder:
        before = resident("VmRSS")
        for _ in range(300):
            recorder.record_step({"observations": random.random((envs, 48), np.float32), **row})
        return resident("VmHWM") - before


def resident(field: str) -> int:
    """A size from Linux's status of this process, in bytes."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


if __name__ == "__main__":
    print(globals()[sys.argv[1]](Path(sys.argv[2])))

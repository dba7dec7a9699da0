"""Kill, starve and interrupt a real writer, and count lost episodes: `python -m benchmarks.crashes`

Each trial forks a writer that resumes the run and reports every episode once `record` has
returned. After the fault, the run must hold all of those, whole, and at most one more.
Under `--workers`, three wrapped envs in processes of their own are killed one after another.
Under `--rewrites`, a writer is killed or interrupted while it rewrites a full file.
"""

import argparse
import errno
import itertools
import logging
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium
import h5py
import numpy as np

from recorder import EpisodeEnd, EpisodeSummary, Recorder, open_run, wrap
from recorder._storage.run_index import THINNED
from recorder._storage.writer import recover

TRIALS_PER_RUN = 25
INTERRUPTED, DISK_FULL = 10, 11


def frames(number: int) -> np.ndarray:
    return np.random.default_rng(number).integers(0, 3, (5 + number % 40, 84, 84), np.uint8)


def write_until_stopped(folder: Path, pipe: int, room: int | None) -> int:
    try:
        with Recorder(folder, 1, keep=lambda summary: True, resume=True) as recorder:
            if room is not None:
                limit = (folder / "episodes_0.hdf5").stat().st_size + room
                resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
            os.write(pipe, b"!")
            for number in range(recorder.kept_episodes, recorder.kept_episodes + 2000):
                buffers = {"observations": frames(number)[None]}
                recorder.record(buffers, layout="env_major", ends=[EpisodeEnd(env=0)])
                os.write(pipe, b".")
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        if error.errno in (errno.EFBIG, errno.ENOSPC) and error.filename:
            return DISK_FULL
        raise
    return 0


def trial(folder: Path, fault: str, random: np.random.Generator) -> int:
    """Run one writer into one fault; return how many episodes it acknowledged."""
    room = int(random.integers(300_000)) if fault == "limits" else None
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        status = 1
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            status = write_until_stopped(folder, writing, room)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        # One kill in five comes without waiting, and so may hit the recovery itself.
        if fault != "kills" or random.random() < 0.8:
            pipe.read(1)
        if fault != "limits":
            time.sleep(random.uniform(0, 0.03))
            os.kill(pid, signal.SIGKILL if fault == "kills" else signal.SIGINT)
        acknowledged = pipe.read().count(b".")
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    expected = {"kills": -signal.SIGKILL, "limits": DISK_FULL, "interrupts": INTERRUPTED}[fault]
    if status != expected:
        sys.exit(f"{fault}: the writer ended with status {status}, expected {expected}")
    return acknowledged


def count_broken(episodes: list, first: int) -> int:
    pairs = enumerate(episodes, first)
    return sum(not np.array_equal(each["observations"], frames(n)) for n, each in pairs)


def one_run(folder: Path, fault: str, trials: int, random: np.random.Generator) -> tuple[int, int]:
    """Return the episodes acknowledged, and those lost or broken."""
    Recorder(folder, 1).close()
    stored = total = lost = 0
    for _ in range(trials):
        acknowledged = trial(folder, fault, random)
        run = open_run(folder)
        if len(run) > stored + acknowledged + 1:
            sys.exit(f"{fault}: the run has episodes that were never recorded")
        lost += max(0, stored + acknowledged - len(run)) + count_broken(run[stored:], stored)
        stored, total = len(run), total + acknowledged
    recover(folder / "episodes_0.hdf5")
    with h5py.File(folder / "episodes_0.hdf5") as file:
        lost += count_broken([file[f"episode{n}"] for n in range(stored)], 0)
    return total, lost


class Numbered(gymnasium.Env[Any, Any]):
    """Plays the episodes `first`, `first + 1` and so on. Each scores its number."""

    observation_space = gymnasium.spaces.Box(0, 2, (84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, first: int) -> None:
        self.number = first - 1

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.number += 1
        self.frames = list(frames(self.number))
        return self.frames.pop(0), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        frame, is_over = self.frames.pop(0), not self.frames
        return frame, float(self.number * is_over), is_over, False, {}


def _is_third(summary: EpisodeSummary) -> bool:
    return not summary.score % 3


def play_until_killed(folder: Path, first: int, counts: Any, index: int) -> None:
    """Every third episode is kept, and the others leave a summary."""
    logging.disable()  # the note that recording carries on
    env = wrap(Numbered(first), folder, keep=_is_third, resume=True, on_error="raise")
    while True:
        env.reset()
        while not env.step(0)[2]:
            pass
        counts[index] += 1


def one_wrapped_run(
    folder: Path, _: str, kills: int, random: np.random.Generator
) -> tuple[int, int]:
    """Return the episodes acknowledged, and those whose summary or rows are lost or broken."""
    context, acknowledged = multiprocessing.get_context("fork"), set[int]()
    counts = context.RawArray("q", kills)
    for launch in range(0, kills, 3):
        indices = range(launch, min(launch + 3, kills))
        workers = [
            context.Process(target=play_until_killed, args=(folder, 10**6 * n, counts, n))
            for n in indices
        ]
        for worker in workers:
            worker.start()
        for index, worker in zip(indices, workers, strict=True):
            while random.random() < 0.98 and not counts[index]:  # some die while they claim a file
                time.sleep(0.003)
            time.sleep(random.uniform(0, 0.03))
            worker.kill()
            worker.join()
            if worker.exitcode != -signal.SIGKILL:
                sys.exit(f"workers: one ended with status {worker.exitcode}")
            acknowledged.update(range(10**6 * index, 10**6 * index + counts[index]))
    run = open_run(folder)
    scores = [int(summary.score) for summary in run.summaries]
    if len(scores) > min(len(set(scores)), len(acknowledged) + kills):
        sys.exit("workers: the run has episodes that were never recorded")
    whole = {
        number
        for episode in run
        for number in [int(episode.summary.score)]
        if np.array_equal(episode["observations"], frames(number)[:-1])
    }
    lost = acknowledged - whole - {score for score in scores if score % 3}
    return len(acknowledged), len(lost)


def rewrite_until_stopped(folder: Path, done: Any) -> None:
    """Each episode scores its number, so that the latest are the best too."""
    logging.disable()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    options: dict[str, Any] = {"keep": lambda summary: True, "resume": True, "max_size": "2MB"}
    with suppress(KeyboardInterrupt), Recorder(folder, 1, **options) as recorder:
        for number in itertools.count(recorder.total_episodes):
            ends = [EpisodeEnd(env=0, score=number)]
            recorder.record({"observations": frames(number)[None]}, layout="env_major", ends=ends)
            done.value = number + 1


def one_full_run(folder: Path, _: str, trials: int, random: np.random.Generator) -> tuple[int, int]:
    """Return the episodes acknowledged, and those that are broken or were not to be given up."""
    context, new = multiprocessing.get_context("fork"), folder / ".episodes_0.hdf5.new"
    done, lost = context.RawValue("q", 0), 0
    Recorder(folder, 1).close()
    for _trial in range(trials):
        writer = context.Process(target=rewrite_until_stopped, args=(folder, done))
        writer.start()
        # The last trial's new file goes, this one's comes, and half of the time it is renamed.
        for is_there in (True, False, True)[: random.integers(2, 4)]:
            while new.exists() == is_there and writer.is_alive():
                time.sleep(0.0005)
        time.sleep(random.uniform(0, 0.1) ** 2)
        is_kill = random.random() < 0.7
        assert writer.pid
        os.kill(writer.pid, signal.SIGKILL if is_kill else signal.SIGINT)
        writer.join()
        if writer.exitcode != -signal.SIGKILL * is_kill:
            sys.exit(f"rewrites: the writer ended with status {writer.exitcode}")
        run = open_run(folder)
        whole = {
            number
            for episode in run
            for number in [int(episode.summary.score)]
            if episode.summary.id == f"0:{number}"
            and np.array_equal(episode["observations"], frames(number))
        }
        summaries = {int(summary.score) for summary in run.summaries}
        lost += len(run) - len(whole) + len({*range(done.value)} - summaries)
        lost += len({*range(done.value)[-3:]} - whole)
    return done.value, lost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    logging.getLogger("recorder").addFilter(lambda record: THINNED not in record.getMessage())
    defaults = {"kills": 1000, "workers": 300, "limits": 100, "interrupts": 100, "rewrites": 200}
    for fault, default in defaults.items():
        parser.add_argument(f"--{fault}", type=int, default=default)
    parser.add_argument("--dir", help="where to write; the default is the temporary folder")
    counts = vars(parser.parse_args())
    parent, random, failed = counts.pop("dir"), np.random.default_rng(0), False
    for fault, count in filter(lambda pair: pair[1], counts.items()):
        totals = np.zeros(2, int)
        for done in range(0, count, TRIALS_PER_RUN):
            with tempfile.TemporaryDirectory(dir=parent) as folder:
                trials = {"workers": one_wrapped_run, "rewrites": one_full_run}.get(fault, one_run)
                totals += trials(Path(folder), fault, min(TRIALS_PER_RUN, count - done), random)
        print(
            f"{count} {fault}: {totals[1]} lost or broken of {totals[0]} acknowledged", flush=True
        )
        failed |= bool(totals[1])
    sys.exit(int(failed))


if __name__ == "__main__":
    main()

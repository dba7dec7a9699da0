"""Kill, starve and interrupt a real writer, and count lost episodes: `python -m benchmarks.crashes`

Each trial forks a writer that resumes the run and reports every episode once `record` has
returned. After the fault, the run must hold all of those, whole, and at most one more.
"""

import argparse
import errno
import os
import resource
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import h5py
import numpy as np

from recorder import EpisodeEnd, Recorder, open_run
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for fault, default in (("kills", 1000), ("limits", 100), ("interrupts", 100)):
        parser.add_argument(f"--{fault}", type=int, default=default)
    parser.add_argument("--dir", help="where to write; the default is the temporary folder")
    counts = vars(parser.parse_args())
    parent, random, failed = counts.pop("dir"), np.random.default_rng(0), False
    for fault, count in counts.items():
        totals = np.zeros(2, int)
        for done in range(0, count, TRIALS_PER_RUN):
            with tempfile.TemporaryDirectory(dir=parent) as folder:
                totals += one_run(Path(folder), fault, min(TRIALS_PER_RUN, count - done), random)
        print(
            f"{count} {fault}: {totals[1]} lost or broken of {totals[0]} acknowledged", flush=True
        )
        failed |= bool(totals[1])
    sys.exit(int(failed))


if __name__ == "__main__":
    main()

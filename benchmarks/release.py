"""Today's code against the earlier releases, which come out of git."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.measure import Row

FIRST, SECOND = "b68ce90", "1d629ae"
ROOT = Path(__file__).parents[1]
QUICKER = "{:.2f}x quicker"


@contextmanager
def _checked_out(release: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as old:
        archive = subprocess.check_output(["git", "archive", release, "recorder"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", old], input=archive, check=True)
        yield old


def rows() -> Iterator[Row]:
    with _checked_out(SECOND) as old:
        for workload, work in (("write_pixels", "Writing"), ("read_pixels", "Reading whole")):
            ours, theirs = (1e6 * seconds for seconds in _least(workload, old, tries=5))
            work = f"{work} Seaquest episodes, against the second release"
            yield Row(work, ours, theirs, "µs a step", theirs / ours, QUICKER, at_least=1)

    with _checked_out(FIRST) as old:
        ours, theirs = _least("default_rule", old, tries=5)
        work = "4,096 native CartPoles, 300 steps, the default rule, against the first release"
        yield Row(work, ours, theirs, "s", theirs / ours, QUICKER, at_least=2)

        ours, theirs = _least("short_episode", old, tries=5)
        work = "A call that keeps one short episode, against the first release"
        yield Row(work, 1e3 * ours, 1e3 * theirs, "ms", theirs / ours, QUICKER, at_least=1.2)

        ours, theirs = _least("scalar_columns", old, tries=5)
        work = "A call with 11 scalar columns, episodes of random length, against the first release"
        yield Row(work, 1e3 * ours, 1e3 * theirs, "ms", theirs / ours, QUICKER, at_least=1)

        ours, theirs = _least("resume", old, tries=1)
        work = "Resuming a million summaries, against the first release"
        yield Row(work, ours, theirs, "s", theirs / ours, QUICKER, at_least=4)

        ours, theirs = (size / 2**20 for size in _least("many_envs", old, tries=1))
        work = "16,384 envs with 244-byte rows, 300 steps, against the first release"
        yield Row(work, ours, theirs, "MiB", ours, "{:.0f} MiB extra", at_most=832)


def _least(workload: str, old: str, tries: int) -> list[float]:
    """The least figure of today's code and of the release. They take turns."""
    figures = [[_run(workload, source) for source in (str(ROOT), old)] for _ in range(tries)]
    return list(map(min, zip(*figures, strict=True)))


def _run(workload: str, source: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-P", ROOT / "benchmarks" / "workloads.py", workload, folder]
        return float(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": source}))

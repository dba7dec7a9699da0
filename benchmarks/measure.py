"""CPU time as the best of several tries, and the rows of the table."""

import gc
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

TRIES = 5


@dataclass(frozen=True)
class Row:
    """`value` must be at least or at most the goal, if there is one."""

    work: str
    measured: str
    value: float
    form: str
    at_least: float | None = None
    at_most: float | None = None

    def __str__(self) -> str:
        goal, missed = "", False
        if self.at_least is not None:
            goal, missed = f"≥ {self.at_least:g}", self.value < self.at_least
        if self.at_most is not None:
            goal, missed = f"≤ {self.at_most:g}", self.value > self.at_most
        verdict = f"{goal}, **missed**" if missed else goal
        return f"| {self.work} | {self.measured} | {self.form.format(self.value)} | {verdict} |"


def best_cpu(
    rivals: Mapping[str, Callable[[Path], object]], tries: int = TRIES
) -> dict[str, float]:
    """Each rival's least CPU seconds, the kernel's included, in a new folder every time.

    They take turns, so that a slow spell of a shared machine hits them alike.
    """
    best = dict.fromkeys(rivals, float("inf"))
    for _ in range(tries):
        for name, work in rivals.items():
            with tempfile.TemporaryDirectory() as folder:
                gc.collect()
                started = time.process_time()
                work(Path(folder))
                best[name] = min(best[name], time.process_time() - started)
    return best


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())

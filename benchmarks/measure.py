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
    """Our figure beside the peer's, and a result that is held against the goal, if there is one."""

    work: str
    ours: float
    peer: float | None
    unit: str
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
        cells = (self.work, _rounded(self.ours), _rounded(self.peer), self.unit)
        result = self.form.format(self.value)
        if self.value < 1 and result.endswith(("less CPU", "quicker")):
            result = f"{1 / self.value:.2f}x slower"
        return f"| {' | '.join(cells)} | {result} | {verdict} |"


def _rounded(number: float | None) -> str:
    if number is None:
        return ""
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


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

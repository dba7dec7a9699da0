"""Rank 0's view of the job: a bar on a terminal, plain lines elsewhere, and TensorBoard curves."""

import importlib.util
import os
import shlex
import shutil
import sys
import time
from collections import deque
from collections.abc import Iterable
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
from rich.progress import BarColumn, Progress, TextColumn

from launch.rollout import Rollout
from recorder._base.files import with_filename

_LINE_SECONDS = 5.0
_RECENT_EPISODES = 100


class Reporter:
    """The job's progress display, which adds up the ranks' reports after each update."""

    def __init__(self, folder: Path, steps: int, total_steps: int) -> None:
        self._first_steps, self._total = steps, total_steps
        self._started = time.monotonic()
        self._printed_at = -_LINE_SECONDS
        self._recent: deque[tuple[float, int]] = deque()
        self._events = folder / "tensorboard" / f"events.out.tfevents.{time.time_ns()}"
        self._bar = None
        # Open MPI gives its ranks a terminal even when its own output goes to a file.
        if sys.stdout.isatty() and "OMPI_COMM_WORLD_SIZE" not in os.environ:
            self._bar = Progress(BarColumn(12), TextColumn("{task.description}", markup=False))
            self._task = self._bar.add_task("", total=total_steps, completed=steps)
            self._bar.start()

    def report(self, steps: int, ranks: list[dict[str, Any]], metrics: dict[str, float]) -> None:
        """Show the state after `steps`. The score is the mean of the last 100 episodes or so."""
        now = time.monotonic()
        rate = (steps - self._first_steps) / (now - self._started)
        seen = sum(rank["seen"] for rank in ranks)
        kept = sum(rank["kept"] for rank in ranks)
        rooms = len({room for rank in ranks for room in rank["rooms"]})
        score = self._recent_score(ranks)
        seconds_left = max(self._total - steps, 0) / rate
        left = timedelta(seconds=round(min(seconds_left, 1e12)))  # more would overflow
        line = (
            f"{steps:,}/{self._total:,} steps, {rate:,.0f}/s, {left} left | "
            f"score {'-' if score is None else f'{score:.4g}'} | rooms {rooms} | "
            f"episodes {seen:,}, kept {kept:,}"
        )
        if self._bar:
            self._bar.update(self._task, completed=steps, description=line)
        elif now - self._printed_at >= _LINE_SECONDS or steps >= self._total:
            print(line, flush=True)
            self._printed_at = now
        curves = {"episodes/seen": seen, "episodes/kept": kept, "episodes/rooms_found": rooms}
        if score is not None:
            curves["episodes/score"] = score
        curves |= {f"learner/{name}": value for name, value in metrics.items()}
        self._write_curves(steps, {**curves, "speed/steps_per_second": rate})

    def close(self) -> None:
        """Give the terminal back."""
        if self._bar:
            self._bar.stop()

    def _recent_score(self, ranks: list[dict[str, Any]]) -> float | None:
        recent = self._recent
        if new := sum(rank["count"] for rank in ranks):
            recent.append((sum(rank["score_sum"] for rank in ranks), new))
        count = sum(n for _, n in recent)
        while recent and count - recent[0][1] >= _RECENT_EPISODES:
            count -= recent.popleft()[1]
        return sum(total for total, _ in recent) / count if count else None

    def _write_curves(self, steps: int, curves: dict[str, float]) -> None:
        """Append one point of each curve for TensorBoard, if that is installed.

        Its usual writer has a thread, in which a full disk would go unreported.
        """
        if importlib.util.find_spec("tensorboard") is None:
            return
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.compat.proto.summary_pb2 import Summary
        from tensorboard.summary.writer.record_writer import RecordWriter

        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in curves.items()]
        event = Event(wall_time=time.time(), step=steps, summary=Summary(value=values))
        try:
            self._events.parent.mkdir(exist_ok=True)
            with self._events.open("ab") as file:
                RecordWriter(file).write(event.SerializeToString())
        except OSError as error:
            raise with_filename(error, self._events) from None


def next_steps(folder: Path, ranks: int, signal_name: str | None) -> str:
    """Where the files are, and what to type next."""
    run, python = shlex.quote(str(folder)), Path(sys.executable)
    if signal_name:
        launcher = f"{_program(python, 'mpirun')} -n {ranks} " if ranks > 1 else ""
        return (
            f"Stopped by {signal_name}; the checkpoint is saved. To carry on:\n"
            f"  {launcher}{_program(python, python.name)} -m launch.train --out {run} --resume"
        )
    recorder = _program(python, "recorder")
    return (
        f"Done. The episodes are in {folder}. Next:\n"
        f"  {recorder} show {run}\n  {recorder} view {run}"
    )


def _program(python: Path, name: str) -> str:
    """How to type a program that lies beside `python`, also when its venv is not active."""
    path = python.with_name(name)
    if not path.exists() or shutil.which(name) == str(path):
        return name
    if Path.cwd() in path.parents[1:]:
        path = path.relative_to(Path.cwd())
    return shlex.quote(str(path))


class Counts:
    """The rooms that this rank's envs have found, and the scores since the last report."""

    def __init__(self, num_envs: int, earlier_rooms: Iterable[int] = ()) -> None:
        self._rooms = set(earlier_rooms)
        self._running_scores = np.zeros(num_envs)
        self._scores: list[float] = []

    def add(self, rollout: Rollout) -> None:
        """Count the rooms of a rollout, and the episodes that end in it."""
        for rewards, dones in zip(rollout.rewards, rollout.dones, strict=True):
            self._running_scores += rewards
            self._scores += self._running_scores[dones].tolist()
            self._running_scores[dones] = 0
        if rollout.rooms is not None:
            self._rooms.update(np.unique(rollout.rooms).tolist())
        for end in rollout.ends:
            self._rooms.update(map(int, end.rooms))

    def take_report(self) -> dict[str, Any]:
        """The counts as JSON values. The scores then start again."""
        scores, self._scores = self._scores, []
        return {"score_sum": sum(scores), "count": len(scores), "rooms": sorted(self._rooms)}

"""The steps of a run that curves point out: its later launches, and the user's marks."""

from typing import NamedTuple

from recorder._analysis.scores import is_older
from recorder._storage.header import Launch
from recorder._storage.run_index import RunIndex


class Milestone(NamedTuple):
    """A step of the job, with a word on what happened there."""

    step: int
    text: str
    is_launch: bool


def numbered_launches(run: RunIndex) -> dict[int, Launch]:
    """A run's launches, counted from 1. All that an older format has stored counts as the first."""
    return dict(enumerate(run.launches, 1 + bool(is_older(run).any())))


def milestones_of(run: RunIndex) -> list[Milestone]:
    """Where each launch but the first began, and the marks, by step."""
    launches = numbered_launches(run).items()
    found = [Milestone(each.step, f"launch {n}", True) for n, each in launches if n > 1]
    found += [Milestone(mark.job_step, mark.text, False) for mark in run.marks]
    return sorted(found, key=lambda each: each.step)

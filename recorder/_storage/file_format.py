"""The names and numbers of the file format. docs/file-format.md describes it."""

import heapq
import os
import re
from pathlib import Path

FORMAT = "episode-recorder"
VERSION = 4
FIRST_WITH_REWRITES = 4
"""What an earlier format has stored was promised to stay."""

LIBVER = ("v110", "v110")
"""HDF5 1.10's structures have checksums, and cost a small episode a quarter of the older ones."""

SUMMARIES = "summaries"
SUMMARY_COLUMNS = {
    "number": "<i8",
    "env": "<i4",
    "length": "<i8",
    "score": "<f8",
    "start_step": "<i8",
    "end_time": "<f8",
    "terminated": "i1",
    "truncated": "i1",
    "seed": "<u8",
    "has_seed": "u1",
    "num_rooms": "<i4",
    "reason_bytes": "<i4",
}
OPTIONAL_COLUMNS = {"job_step": "<i8", "job_start": "<i8", "cut_short": "i1"}
"""More columns of the summaries. -1 is unknown, and a file that knows no row lacks the dataset."""
WEIGHT = "weight"
"""One more column, which a file lacks while each summary stands only for itself."""
ROOM_ENTRIES = "room_entries"
REASONS = "reasons"
SUMMARY_DATASETS = {
    **{f"{SUMMARIES}/{name}": dtype for name, dtype in SUMMARY_COLUMNS.items()},
    ROOM_ENTRIES: "<i8",
    REASONS: "u1",
}
"""Every dataset that grows with the summaries, in the order of their stored checksums."""

STATS = "stats"
TRACKS = "tracks"

EVALUATION = "evaluation"
"""The folder, inside that of a run, for the run of its evaluation envs."""

STATUS, NEWS, PLAN = "episodes.status", "episodes.news", "episodes.plan"
"""The advisory files through which the processes of a run work together."""

_RANK_FILE = re.compile(r"episodes_(\d+)\.hdf5")


def rank_path(directory: Path, rank: int) -> Path:
    """The file of one rank."""
    return directory / f"episodes_{rank}.hdf5"


def journal_path(path: Path) -> Path:
    """The journal beside a rank file."""
    return path.with_name(path.name + ".journal")


def log_path(path: Path) -> Path:
    """The log of the newest summaries beside a rank file."""
    return path.with_name(path.name + ".log")


def group_name(number: int) -> str:
    """The group of a kept episode."""
    return f"episode{number}"


def is_group_name(name: str) -> bool:
    """Whether a name in a file's root is that of a kept episode."""
    return name.startswith("episode") and name.removeprefix("episode").isdigit()


def files_in(folder: Path) -> dict[int, Path]:
    """The rank files of a folder, by rank. There are none if it cannot be listed."""
    try:
        matches = filter(None, map(_RANK_FILE.fullmatch, os.listdir(folder)))
    except OSError:
        return {}
    return dict(sorted((int(match[1]), folder / match[0]) for match in matches))


def rank_files(path: Path) -> list[Path]:
    """The rank files of a run, given as a folder or as one of them, by rank."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise FileNotFoundError(f"{path}: no such run folder or file.")
    if not (found := [path / name for name in os.listdir(path) if _RANK_FILE.fullmatch(name)]):
        inside = sorted(filter(files_in, path.iterdir()))
        hint = f" Did you mean {inside[-1]}?" if inside else ""
        raise FileNotFoundError(f"{path} has no episodes_<rank>.hdf5 files: it is no run.{hint}")
    return sorted(found, key=lambda file: (len(file.name), file.name))


def run_folders(path: Path) -> list[Path]:
    """The runs at or below a folder, each once, by name. Hidden folders are left out.

    Links are followed, but a run that can be reached without one goes by that path.
    """
    runs, seen, waiting = [], set(), [(False, path)]
    while waiting:
        is_linked, folder = heapq.heappop(waiting)
        if (real := folder.resolve()) not in seen and not (
            is_linked and real in path.resolve().parents
        ):
            seen.add(real)
            runs += [folder] if files_in(folder) else []
            for below in folder.glob("[!.]*/"):
                heapq.heappush(waiting, (is_linked or below.is_symlink(), below))
    return sorted(runs)

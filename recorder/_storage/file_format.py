"""The names and numbers of the file format. docs/file-format.md describes it."""

import re
from pathlib import Path

FORMAT = "episode-recorder"
VERSION = 2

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

_RANK_FILE = re.compile(r"episodes_(\d+)\.hdf5")


def rank_path(directory: Path, rank: int) -> Path:
    """The file of one rank."""
    return directory / f"episodes_{rank}.hdf5"


def journal_path(path: Path) -> Path:
    """The journal beside a rank file."""
    return path.with_name(path.name + ".journal")


def group_name(number: int) -> str:
    """The group of a kept episode."""
    return f"episode{number}"


def rank_files(path: Path) -> list[Path]:
    """The rank files of a run, given as a folder or as one of them, by rank."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise FileNotFoundError(f"{path}: no such run folder or file.")
    found = [(int(m[1]), p) for p in path.iterdir() if (m := _RANK_FILE.fullmatch(p.name))]
    if not found:
        inside = sorted({p.parent for p in path.glob("*/episodes_*.hdf5")})
        hint = f" Did you mean {inside[-1]}?" if inside else ""
        raise FileNotFoundError(f"{path} has no episodes_<rank>.hdf5 files: it is no run.{hint}")
    return [file for _, file in sorted(found)]

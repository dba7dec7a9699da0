"""The HDF5 group of one kept episode: its columns, with its summary and checksums beside them."""

import json
from typing import Any, NamedTuple

import numpy as np

from recorder._data.footage import FILM, SCENE, SCENES, pack_bytes
from recorder._data.names import FINAL_OBSERVATION
from recorder._data.packing import PackedEpisode
from recorder._data.spill import ChunkStore
from recorder._data.summary import EpisodeSummary
from recorder._storage import hdf5
from recorder._storage.columns import write_column
from recorder._storage.file_format import OPTIONAL_COLUMNS, group_name
from recorder._storage.summaries.tracks import as_values


class Contents(NamedTuple):
    """The list of a group's datasets."""

    checksums: dict[str, int]
    """By path, in the order recorded. The final observation and the film are among them."""
    tuples: list[str]
    """The paths of the levels that were tuples."""
    columns: tuple[str, ...]
    """The paths of the arrays that have a row for each step."""


def write_group(
    file: Any,
    number: int,
    summary: EpisodeSummary,
    episode: PackedEpisode,
) -> None:
    """Write kept episode `number`. Its info must be JSON already."""
    group = hdf5.create_group(file, group_name(number))
    for path, column in episode.columns.items():
        write_column(group, path, column)
    if episode.scene:
        _write_scene(file, *episode.scene, next(iter(episode.columns.values())).chunks[0].store)
    checksums = {path: column.checksum for path, column in episode.columns.items()}
    rooms = sorted(summary.rooms)
    attributes = {
        "number": number,
        "env": summary.env,
        "length": summary.length,
        "score": summary.score,
        "rooms": np.array(rooms, np.int64),
        "room_steps": np.array([summary.room_steps[r] for r in rooms], np.int64) if rooms else None,
        "start_step": summary.start_step,
        "end_time": summary.end_time,
        "terminated": summary.terminated,
        "truncated": summary.truncated,
        "seed": None if summary.seed is None else np.uint64(summary.seed),
        "cut_short": summary.cut_short,
        "job_start": summary.job_start,
        "job_step": None if summary.job_start is None else summary.job_step,
        "reason": summary.reason,
        "info": episode.info,
        "adler32": json.dumps(checksums, separators=(",", ":")),
        "tuples": json.dumps(episode.tuples) if episode.tuples else None,
        "stats": json.dumps(summary.stats) if summary.stats else None,
        "firsts": _firsts_json(summary) if summary.firsts else None,
        **episode.attributes,
    }
    for name, value in attributes.items():
        if value is not None:
            hdf5.write_attribute(group, name, value)


def _write_scene(file: Any, name: str, data: bytes, store: ChunkStore) -> None:
    path = f"{SCENES}/{name}"
    if not (file.links.exists(SCENES.encode()) and file.links.exists(path.encode())):
        write_column(file, path, pack_bytes(data, store))


def scene_path(group: Any) -> str | None:
    """Where in its file the scene of an open group is, if it has one."""
    text = hdf5.optional_attribute(group, SCENE)
    return f"/{SCENES}/{json.loads(text)['name']}" if text else None


def read_contents(group: Any) -> Contents:
    """What an open group holds."""
    checksums = json.loads(hdf5.read_attribute(group, "adler32"))
    tuples = json.loads(hdf5.optional_attribute(group, "tuples", "[]"))
    columns = (path for path in checksums if path.partition("/")[0] != FINAL_OBSERVATION)
    return Contents(dict(checksums), list(tuples), tuple(x for x in columns if x not in FILM))


def read_summary(group: Any, rank: int) -> EpisodeSummary:
    """The summary that an open group carries, with no id. Format 1 lacks its `room_steps`."""
    names = ("env", "length", "score", "start_step", "end_time")
    facts = {name: hdf5.read_attribute(group, name) for name in names}
    for name in ("terminated", "truncated", "seed", *OPTIONAL_COLUMNS):
        facts[name] = hdf5.optional_attribute(group, name)
    rooms = hdf5.read_attribute(group, "rooms").tolist()
    steps = hdf5.optional_attribute(group, "room_steps", np.zeros(0)).tolist()
    return EpisodeSummary(
        rank=rank,
        rooms=frozenset(rooms),
        room_steps=dict(zip(rooms, steps, strict=False)),
        reason=hdf5.optional_attribute(group, "reason", b"").decode(errors="replace") or None,
        stats=dict(json.loads(hdf5.optional_attribute(group, "stats", "{}"))),
        firsts=_parse_firsts(hdf5.optional_attribute(group, "firsts", "{}")),
        **facts,
    )


def _firsts_json(summary: EpisodeSummary) -> str:
    columns = {
        column: {"values": list(steps), "steps": list(steps.values())}
        for column, steps in summary.firsts.items()
    }
    return json.dumps(columns, separators=(",", ":"))


def _parse_firsts(text: str | bytes) -> dict[str, dict[Any, int]]:
    return {
        column: dict(zip(as_values(lists["values"]), lists["steps"], strict=True))
        for column, lists in json.loads(text).items()
    }

"""The tracked columns of a file: each value, its first visitor, and its count of episodes."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import h5py
import numpy as np

from recorder._base.arrays import Array
from recorder._base.cached import cached
from recorder._data.codecs import EMPTY_CHECKSUM, checksum
from recorder._storage import hdf5
from recorder._storage.file_format import TRACKS

_CHUNK_ROWS = 256


class TrackUpdate(NamedTuple):
    """What some episodes add to one tracked column."""

    text: bytes
    """The new values, as a line of JSON each."""
    firsts: Array
    """For each new value, the row of its first visitor among the summaries, and the step."""
    numbers: Array
    """The places in the file of the values that were reached, old or new."""
    counts: Array
    """By how many episodes each of those was."""


@dataclass(frozen=True)
class Track:
    """One tracked column.

    A value is there once for each rank that reached it, and again for each episode that ended later
    but had reached it sooner. Its `episodes` then add up.
    """

    text: bytes
    rows: Array
    """For each value, the row of its first visitor among the summaries. These never fall."""
    steps: Array
    episodes: Array

    @cached
    def values(self) -> list[Any]:
        """The values, with vectors as tuples."""
        return as_values(json.loads(b"[" + self.text[:-1].replace(b"\n", b",") + b"]"))

    @classmethod
    def join(cls, tracks: Sequence[tuple[int, "Track"]]) -> "Track":
        """Several ranks' tracks, each after the number of summaries that come before its own."""
        return cls(
            b"".join(track.text for _, track in tracks),
            np.concatenate([offset + track.rows for offset, track in tracks]),
            np.concatenate([track.steps for _, track in tracks]),
            np.concatenate([track.episodes for _, track in tracks]),
        )

    def updated(self, update: TrackUpdate) -> "Track":
        """This track as `update_track` would leave it in a file."""
        rows, steps = update.firsts.T
        episodes = np.append(self.episodes, np.zeros(len(rows), np.int64))
        np.add.at(episodes, update.numbers, update.counts)
        firsts = np.append(self.rows, rows), np.append(self.steps, steps)
        return Track(self.text + update.text, *firsts, episodes)


NO_TRACK = Track(b"", *np.zeros((3, 0), np.int64))


def as_values(parsed: Iterable[Any]) -> list[Any]:
    """Tracked values, from what their JSON gave."""
    return [tuple(value) if isinstance(value, list) else value for value in parsed]


def as_lines(values: Iterable[Any]) -> bytes:
    """Tracked values as a line of JSON each."""
    encode = json.JSONEncoder(separators=(",", ":")).encode
    return "".join(encode(value) + "\n" for value in values).encode()


def update_track(file: h5py.File, index: int, column: str, updates: list[TrackUpdate]) -> None:
    """Apply updates to the file's tracked column number `index`, making it if it is new."""
    path = f"{TRACKS}/{index}"
    group = file[path] if path in file else _create(file, path, column)
    text_sum, firsts_sum, counts_sum = group.attrs["checksums"].tolist()
    if text := b"".join(update.text for update in updates):
        characters = np.frombuffer(text, np.uint8)
        firsts = np.concatenate([update.firsts for update in updates])
        hdf5.append_rows(group.id, "values", characters)
        hdf5.append_rows(group.id, "firsts", firsts)
        hdf5.append_rows(group.id, "episodes", np.zeros(len(firsts), "<i8"))
        text_sum, firsts_sum = checksum(characters, text_sum), checksum(firsts, firsts_sum)
    numbers = np.concatenate([update.numbers for update in updates])
    counts = np.concatenate([update.counts for update in updates])
    _add_counts(group["episodes"], numbers, counts)
    counts_sum = (counts_sum + _weighted_sum(numbers, counts)) % 2**64
    group.attrs.modify("checksums", np.array([text_sum, firsts_sum, counts_sum], "<u8"))


def read_tracks(file: h5py.File, num_rows: int) -> dict[str, Track]:
    """The file's tracked columns in order, or ValueError if they are not as written."""
    tracks = {}
    has_tracks = file.id.links.exists(TRACKS.encode())
    for index in range(len(file[TRACKS]) if has_tracks else 0):
        group = file[f"{TRACKS}/{index}"]
        text = hdf5.read_whole(group.id, "values", "u1")
        firsts = hdf5.read_whole(group.id, "firsts", "<i8")
        episodes = hdf5.read_whole(group.id, "episodes", "<i8")
        sums = [checksum(text), checksum(firsts), _weighted_sum(np.arange(len(episodes)), episodes)]
        if sums != group.attrs["checksums"].tolist():
            raise ValueError(f"{TRACKS}/{index} does not match its checksums")
        track = Track(text.tobytes(), firsts[:, 0], firsts[:, 1], episodes)
        sizes = {track.text.count(b"\n"), len(firsts), len(episodes)}
        if len(sizes) > 1 or (np.diff(track.rows, prepend=0, append=num_rows - 1) < 0).any():
            raise ValueError(f"{TRACKS}/{index} contradicts the summaries")
        tracks[hdf5.read_attribute(group.id, "column").decode()] = track
    return tracks


def _create(file: h5py.File, path: str, column: str) -> h5py.Group:
    group = file.create_group(path)
    hdf5.write_attribute(group.id, "column", column)
    group.attrs["checksums"] = np.array([EMPTY_CHECKSUM, EMPTY_CHECKSUM, 0], "<u8")
    hdf5.create_growing(group, "values", "u1", (), 8 * _CHUNK_ROWS)
    hdf5.create_growing(group, "firsts", "<i8", (2,), _CHUNK_ROWS)
    hdf5.create_growing(group, "episodes", "<i8", (), _CHUNK_ROWS)
    return group


def _add_counts(dataset: h5py.Dataset, numbers: Array, counts: Array) -> None:
    """Touch only the chunks that change, so that a commit does not grow with the track."""
    order = np.argsort(numbers)
    edges = np.flatnonzero(np.diff(numbers[order] // _CHUNK_ROWS)) + 1
    for part in np.split(order, edges) if len(order) else ():
        low, high = numbers[part[0]], numbers[part[-1]] + 1
        stored = dataset[low:high]
        np.add.at(stored, numbers[part] - low, counts[part])
        dataset[low:high] = stored


def _weighted_sum(numbers: Array, counts: Array) -> int:
    """A checksum of counts that can be carried on while they grow in place."""
    return int(((2 * numbers.astype(np.uint64) + 1) * counts.astype(np.uint64)).sum())

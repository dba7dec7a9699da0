"""The log beside a rank file, which has the newest summaries until a commit takes them.

Appending to it is one plain write, so a killed worker loses no summary, and a dropped episode
costs no commit.
"""

import json
import os
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from isal import isal_zlib

from recorder._base.files import write_at
from recorder._data.packing import Judged
from recorder._data.places import Visits
from recorder._storage.header import Header
from recorder._storage.summaries.datasets import ROW, unpack_rows
from recorder._storage.summaries.tracks import as_values

_CHECKSUM = struct.Struct("<I")
_COUNTS = struct.Struct("<IIqq")
"""The rows and the bytes of JSON that follow, the file's episodes before them, and its steps."""
HEAD_BYTES = _CHECKSUM.size + _COUNTS.size
Waiting = tuple[int, bytes, Judged]
"""One call: the episodes of the file before it, its packed rows, and its episodes."""


class Record(NamedTuple):
    """The episodes that ended in one call. One without any only tells the steps."""

    first_row: int
    """How many episodes the file had before. Format 3 also has negative ones, which are void."""
    steps: int
    rows: bytes
    text: bytes
    """JSON of the rooms, stats, first visits and visit counts. It is empty if there are none."""

    def episodes(self, rank: int) -> Judged:
        """The episodes, all as dropped ones."""
        more, visits = json.loads(self.text) if self.text else (None, {})
        fields = [
            {"room_steps": dict(rooms), "stats": stats, "firsts": _from_json(firsts)}
            for rooms, stats, firsts in more or ()
        ]
        return Judged(unpack_rows(self.rows, rank, fields), {}, _from_json(visits))


def read_records(data: bytes, header: Header) -> Iterator[Record]:
    """The whole records at the start of `data`."""
    start, seed = 0, _seed(header)
    while start + HEAD_BYTES <= len(data):
        count, text_bytes, first_row, steps = _COUNTS.unpack_from(data, start + _CHECKSUM.size)
        middle = start + HEAD_BYTES + count * ROW.itemsize
        stop = middle + text_bytes
        found = isal_zlib.crc32(data[start + _CHECKSUM.size : stop], seed)
        if stop > len(data) or (found,) != _CHECKSUM.unpack_from(data, start):
            return
        yield Record(first_row, steps, data[start + HEAD_BYTES : middle], data[middle:stop])
        start = stop


class LogWriter:
    """Appends records to one log."""

    def __init__(self, header: Header) -> None:
        self.size = 0
        """The next write empties the log first if this is 0."""
        self.waiting: list[Waiting] = []
        self._seed, self._fd = _seed(header), -1

    def write(self, open_log: Callable[[int], int], steps: int) -> None:
        """Append the waiting records. If this fails, they are gone from the log for good.

        `open_log` takes the flags of `os.open`.
        """
        waiting, self.waiting, parts = self.waiting, [], []
        for first_row, rows, judged in waiting:
            text = _as_text(judged)
            body = _COUNTS.pack(len(judged.summaries), len(text), first_row, steps) + rows + text
            parts += [_CHECKSUM.pack(isal_zlib.crc32(body, self._seed)), body]
        data = b"".join(parts)
        if not self.size:
            self.close()
        if self._fd < 0:
            self._fd = open_log(os.O_WRONLY | os.O_CREAT | (0 if self.size else os.O_TRUNC))
        try:
            write_at(self._fd, data, self.size)
        except BaseException:
            self.close()
            raise
        self.size += len(data)

    def close(self) -> None:
        """Give up the log's file descriptor, if it has one."""
        fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)


def _seed(header: Header) -> int:
    """Where the checksums start, so that the log of an earlier file of this name is void."""
    return isal_zlib.crc32(struct.pack("<d", header.start_time))


def _as_text(judged: Judged) -> bytes:
    """The `text` of a record."""
    summaries, visits = judged.summaries, judged.visits
    for each in summaries:
        if visits or each.room_steps or each.stats or each.firsts:
            more = [([*s.room_steps.items()], s.stats, _to_json(s.firsts)) for s in summaries]
            return json.dumps([more, _to_json(visits)]).encode()
    return b""


def _to_json(columns: Visits) -> dict[str, Any]:
    return {column: (list(each), list(each.values())) for column, each in columns.items()}


def _from_json(columns: dict[str, Any]) -> Visits:
    return {c: dict(zip(as_values(keys), ns, strict=True)) for c, (keys, ns) in columns.items()}

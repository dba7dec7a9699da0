"""Append judged episodes to one rank's file, a commit at a time."""

import io
import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from recorder._episodes.codecs import EMPTY_CHECKSUM, Codec, checksum
from recorder._episodes.packing import Judged, PackedEpisode
from recorder._episodes.spill import ChunkStore
from recorder._episodes.summary import EpisodeSummary
from recorder._storage import file_format, hdf5
from recorder._storage.groups import write_group
from recorder._storage.header import Header
from recorder._storage.journal.file import JournalledFile
from recorder._storage.journal.pages import PAGE
from recorder._storage.rank_file import RankFile
from recorder._storage.summaries import encode_summaries
from recorder._storage.values import ValueEncoder, exact_json

logger = logging.getLogger("recorder")

_SUMMARY_CHUNK_ROWS = 256


class RankWriter:
    """Episodes wait here from `add` until a `commit` succeeds, so a full disk loses none."""

    def __init__(
        self, directory: Path, header: Header, codec: Codec, *, resume: bool, fsync: bool = False
    ) -> None:
        path = file_format.rank_path(directory, header.rank)
        if path.exists() and not resume:
            raise FileExistsError(
                f"{path} exists already: pass resume=True to append to it, or use another folder."
            )
        directory.mkdir(parents=True, exist_ok=True)
        self.codec, self.store = codec, ChunkStore(directory)
        self.header = header
        self._encoder = ValueEncoder()
        self._summaries: list[EpisodeSummary] = []
        self._numbers: list[int] = []
        self._episodes: list[tuple[int, EpisodeSummary, PackedEpisode]] = []
        self._file = JournalledFile(path.resolve(), create=self._empty_file, fsync=fsync)
        try:
            self.earlier = RankFile.read(path)
            self.header = _resumed(self.earlier, header)
        except BaseException:
            self._file.close()
            raise
        self._header_changed = self._describe(self.header) != self._describe(self.earlier.header)
        self._lengths = dict(self.earlier.lengths)
        self._checksums = list(self.earlier.checksums)
        self.total, self.kept = len(self.earlier.table), len(self.earlier.table.kept)

    @property
    def has_episodes(self) -> bool:
        """Whether a kept episode waits for a commit."""
        return bool(self._episodes)

    def describe_lump(self, first_env: int, num_envs: int, recipe: dict[str, Any]) -> None:
        """Say, with the next commit, what plays in these envs from now on."""
        envs = range(first_env, first_env + num_envs)
        known = (self.header.recipe(env, self.kept) for env in envs)
        text = exact_json(recipe)
        if any(exact_json(other) != text for other in known):
            lump = {"first_env": first_env, "num_envs": num_envs, "first_episode": self.kept}
            self.amend_header(lumps=[*self.header.lumps, {**lump, "recipe": recipe}])

    def amend_header(self, **changes: Any) -> None:
        """Change fields of the header with the next commit."""
        self.header, self._header_changed = replace(self.header, **changes), True

    def add(self, judged: Iterable[Judged]) -> None:
        """Queue finished episodes. An info is encoded now, since its owner may change it."""
        for summary, episode in judged:
            self._summaries.append(summary)
            self._numbers.append(self.kept if episode else -1)
            self.total += 1
            if episode:
                encoded = replace(episode, info=self._encoder.dumps(episode.info, "info"))
                self._episodes.append((self.kept, summary, encoded))
                self.kept += 1

    def commit(self) -> None:
        """Store all that is queued."""
        if not self._summaries and not self._header_changed:
            return
        rows = encode_summaries(self._summaries, self._numbers)
        checksums = [
            checksum(rows[path], before)
            for path, before in zip(file_format.SUMMARY_DATASETS, self._checksums, strict=True)
        ]
        with self._file.commit() as file:
            if self._header_changed:
                self.header.write(file, self._encoder)
            for number, summary, episode in self._episodes:
                write_group(file.id, number, summary, episode, self.store.load)
            for path, new in rows.items():
                if len(new):
                    hdf5.append_rows(file.id, path, new, self._lengths[path])
            summaries = h5py.h5g.open(file.id, file_format.SUMMARIES.encode())
            h5py.h5a.open(summaries, b"adler32").write(np.array(checksums, "<u4"))
        for _, _, episode in self._episodes:
            for column in episode.columns.values():
                self.store.release(column.chunks)
        self._lengths = {path: self._lengths[path] + len(new) for path, new in rows.items()}
        self._checksums, self._header_changed = checksums, False
        self._summaries, self._numbers, self._episodes = [], [], []

    def close(self) -> None:
        """Commit, and give up the file even if that fails."""
        try:
            self.commit()
        finally:
            self.store.close()
            if not self._file.close():
                logger.warning(
                    "%s is open in a reader, so its last commits stay in its journal. open_run "
                    "sees them; for plain h5py, close that reader and run `recorder recover`.",
                    self._file.path,
                )

    def _empty_file(self) -> bytes:
        image = io.BytesIO()
        with h5py.File(image, "w", libver=file_format.LIBVER, userblock_size=PAGE) as file:
            self.header.write(file, self._encoder)
            for path, dtype in file_format.SUMMARY_DATASETS.items():
                row = (2,) if path == file_format.ROOM_ENTRIES else ()
                chunks = (_SUMMARY_CHUNK_ROWS * (8 if path == file_format.REASONS else 1), *row)
                file.create_dataset(path, (0, *row), dtype, maxshape=(None, *row), chunks=chunks)
            checksums = np.full(len(file_format.SUMMARY_DATASETS), EMPTY_CHECKSUM, "<u4")
            file[file_format.SUMMARIES].attrs["adler32"] = checksums
        return image.getvalue()

    def _describe(self, header: Header) -> tuple[int, str]:
        return header.num_envs, self._encoder.dumps(header.metadata, "metadata")


def _resumed(earlier: RankFile, given: Header) -> Header:
    """The stored header, with the metadata and env count that this recorder adds."""
    stored = earlier.header
    for what, found, expected in (
        ("rank", stored.rank, given.rank),
        ("run_id", stored.metadata.get("run_id"), given.metadata.get("run_id")),
    ):
        if found is not None and expected is not None and str(found) != str(expected):
            raise ValueError(
                f"{earlier.path} has {what} {found!r}, expected {expected!r}: use another folder."
            )
    return replace(
        stored,
        num_envs=max(stored.num_envs, given.num_envs),
        metadata={**stored.metadata, **given.metadata},
    )

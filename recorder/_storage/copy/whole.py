"""Copy a rank's file as HDF5 stores it, whole or thinned, without this machine's secrets."""

import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from recorder._base.errors import EpisodeGone
from recorder._base.files import size_of, with_filename, write_at
from recorder._base.secrets import without_paths, without_secrets
from recorder._storage import json_values
from recorder._storage.file_format import FIRST_WITH_REWRITES, journal_path, log_path, rank_path
from recorder._storage.hdf5 import optional_attribute, replace_attribute
from recorder._storage.header import Header, OlderPart
from recorder._storage.journal.interrupts import InsideHDF5
from recorder._storage.journal.pages import PagedFile
from recorder._storage.journal.pending import Pending
from recorder._storage.journal.sessions import as_damage, open_view, read_journal, shared
from recorder._storage.journal.stamps import new_stamp
from recorder._storage.rank_file import RankFile
from recorder._storage.rewrite import Cut, write_smaller
from recorder._storage.run_index import RunIndex
from recorder._storage.stored_episode import ORIGIN, StoredEpisode

Progress = Callable[[Iterable[StoredEpisode], str, int], Iterable[StoredEpisode]]


def copy_file(seen: RankFile, folder: Path, cut: Cut | None, progress: Progress) -> int:
    """Copy a file into `folder`, after checking what stays. Return how many episodes that is.

    With a `cut`, the copy is a small one, whose summaries are compressed. It has only the
    summaries of the episodes that a live run has kept since it was `seen`, and the cut was chosen.
    """
    path = seen.path
    log = read_journal(log_path(path.resolve()))
    with shared(path) as fd:
        pending = Pending.of(read_journal(journal_path(path.resolve())), fd)
        pending.refuse_damage(path)
        with open_view(PagedFile(fd, pending.pages(), size_of(fd)), path) as source:
            with InsideHDF5(), as_damage(path):
                old = RankFile.of(source, path).with_log(log)
            header, table = old.header, old.table
            if cut:
                later = table.kept_numbers[
                    table.kept_numbers > seen.table.kept_numbers.max(initial=-1)
                ]
                cut = cut._replace(given_up=[*cut.given_up, *later.tolist()])
            rows = table.kept[~np.isin(table.kept_numbers, cut.given_up if cut else ())]
            for episode in progress(RunIndex(path, [old]).episodes(rows), path.name, len(rows)):
                with suppress(EpisodeGone):  # the open file still has it
                    episode.verify()
            older = OlderPart() if cut else header.older
            if header.version < FIRST_WITH_REWRITES and not cut:
                older = OlderPart(len(table), size_of(fd))
            new = replace(old, header=replace(shareable_header(header), older=older))

            def amend(group: Any, number: int) -> None:
                _amend(group, number, origin_of(path, header, number))

            target = rank_path(folder, header.rank)
            out = os.open(target, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
            try:
                write_smaller(source, new, cut or Cut(), out, is_compact=bool(cut), amend=amend)
                write_at(out, new_stamp(), 0)
            except OSError as error:
                raise with_filename(error, target) from None
            finally:
                os.close(out)
    return len(rows)


def shareable(data: Any) -> Any:
    """Nested data without secrets, and without this machine's paths."""
    return without_paths(without_secrets(data))


def shareable_json(text: str | bytes) -> str | None:
    """`shareable` for the JSON of a dict. None if that changes nothing."""
    stored = json_values.loads(text)
    clean = shareable(stored)
    return None if clean is stored else json_values.ValueEncoder(quiet=True).dumps(clean, "info")


def shareable_header(header: Header) -> Header:
    """`shareable` for a header."""
    return replace(
        header,
        metadata=shareable(header.metadata),
        lumps=shareable(header.lumps),
        gaps=[gap._replace(cause=shareable(gap.cause)) for gap in header.gaps],
        launches=[
            each._replace(metadata=shareable(each.metadata), others=shareable(each.others))
            for each in header.launches
        ],
    )


def origin_of(path: Path, header: Header, number: int) -> str:
    """The `origin` of a copied episode."""
    run_id = header.metadata.get("run_id")
    run_id = None if run_id is None else str(run_id)
    run = path.resolve().parent.name
    return json.dumps({"run": run, "run_id": run_id, "id": f"{header.rank}:{number}"})


def _amend(group: Any, number: int, origin: str) -> None:
    for name, value in ((ORIGIN, origin), ("number", number)):  # format 1 has no number
        if optional_attribute(group, name) is None:
            replace_attribute(group, name, value)
    for name in ("info", "reset", ORIGIN):
        if clean := shareable_json(optional_attribute(group, name, "{}")):
            replace_attribute(group, name, clean)

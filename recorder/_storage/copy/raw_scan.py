"""Open a rank file that HDF5 may refuse, and find its episodes and scenes without any index."""

import hashlib
import io
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import h5py
import numpy as np

from recorder._base.cached import cached
from recorder._base.errors import FormatError
from recorder._base.files import read_into, size_of
from recorder._data.codecs import EMPTY_CHECKSUM
from recorder._storage.columns import fetch_rows
from recorder._storage.file_format import LIBVER
from recorder._storage.journal.interrupts import InsideHDF5
from recorder._storage.journal.pages import PAGE, PagedFile
from recorder._storage.journal.sessions import as_damage
from recorder._storage.stored_episode import MAX_SCENE_BYTES

T = TypeVar("T")

_SIGNATURE = b"OHDR\x02"
"""How each HDF5 object begins. A checksum at its end tells a true one from a look-alike."""
_SCAN_BYTES = 2**22


class ForgivingFile(PagedFile):
    """A file without an end, in which whatever is missing or unreadable reads as zeros.

    Nothing read from it may be trusted without a checksum.
    """

    def __init__(self, fd: int, held: Mapping[int, bytes]) -> None:
        super().__init__(fd, held, 2**56)

    def read_disk(self, view: memoryview, offset: int) -> None:
        try:
            count = read_into(self.fd, view, offset)
        except OSError:
            count = 0
            if len(view) > PAGE:  # a bad block need not cost its neighbours
                half = len(view) // 2
                self.read_disk(view[:half], offset)
                self.read_disk(view[half:], offset + half)
                return
        view[count:] = bytes(len(view) - count)


class Objects:
    """The groups and datasets of a file from `open_without_root`, which has none of their names."""

    def __init__(self, path: Path, file: h5py.File, references: list[Any]) -> None:
        self._path, self._file, self._references = path, file, references

    def read(self, reference: Any, read: Callable[[Any], T]) -> T:
        """Call `read` on one of them. It raises FormatError if that is damaged, or no object."""
        with InsideHDF5(), as_damage(self._path):
            return read(h5py.h5r.dereference(reference, self._file.id))

    def scene_file(self, name: str) -> bytes:
        """The zip file of a scene, which is found by its name: the hash of its bytes."""
        if name not in self._zip_files:
            raise FormatError(f"{self._path}: the scene is damaged.")
        return self.read(self._zip_files[name], _zip_file)

    @cached
    def _zip_files(self) -> dict[str, Any]:
        found = {}
        for reference in self._references:
            with suppress(FormatError):
                found[hashlib.sha256(self.read(reference, _zip_file)).hexdigest()] = reference
        return found


def _zip_file(dataset: Any) -> bytes:
    """The bytes of a dataset that holds a zip file, or ValueError."""

    def first(count: int) -> bytes:
        return fetch_rows(dataset, ".", 0, count).decode(EMPTY_CHECKSUM)[0].tobytes()

    is_bytes = isinstance(dataset, h5py.h5d.DatasetID) and dataset.dtype == "u1"
    if not (is_bytes and dataset.rank == 1 and first(2) == b"PK"):
        raise ValueError("it is no zip file")
    return first(MAX_SCENE_BYTES)


def open_without_root(fd: int, held: Mapping[int, bytes]) -> h5py.File:
    """The file, with a superblock and an empty root group of ours in the place of its own."""
    size = max(size_of(fd), PAGE * (max(held, default=0) + 1))
    image = _Sparse()
    with h5py.File(image, "w", libver=LIBVER, userblock_size=PAGE) as file:
        # HDF5 refuses addresses past the end that the superblock states, so claim that much.
        options = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        options.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        options.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
        h5py.h5d.create(file.id, b"x", h5py.h5t.STD_U8LE, h5py.h5s.create_simple((size,)), options)
    first_page = image.getvalue()[PAGE : 2 * PAGE]
    return h5py.File(ForgivingFile(fd, {**held, 1: first_page}), "r")


def find_objects(fd: int, held: Mapping[int, bytes]) -> Iterator[Any]:
    """An h5py reference to each place that looks like the start of an object, in order."""
    view = ForgivingFile(fd, held)
    size = max(size_of(fd), PAGE * (max(held, default=0) + 1))
    for start in range(2 * PAGE, size, _SCAN_BYTES):
        view.seek(start)
        block = view.read(_SCAN_BYTES + len(_SIGNATURE) - 1)
        offsets = [match.start() for match in re.finditer(_SIGNATURE, block)]
        view.raise_error()
        yield from _references([start + offset - PAGE for offset in offsets])


def _references(addresses: list[int]) -> list[Any]:
    """h5py makes a reference only by reading one, so write the addresses into a file in memory."""
    if not addresses:
        return []
    with h5py.File(io.BytesIO(), "w") as file:
        dataset = file.create_dataset("references", (len(addresses),), h5py.ref_dtype)
        raw = np.array(addresses, np.uint64)
        dataset.id.write(h5py.h5s.ALL, h5py.h5s.ALL, raw, mtype=h5py.h5t.STD_REF_OBJ)
        return list(dataset[()])


class _Sparse(io.BytesIO):
    """A file in memory that takes room only for what is written to it."""

    def truncate(self, size: int | None = None) -> int:
        return size or 0

"""Open a rank file that HDF5 may refuse, and find its episodes' groups without any index."""

import io
import re
from collections.abc import Iterator, Mapping
from typing import Any

import h5py
import numpy as np

from recorder._base.files import read_into, size_of
from recorder._storage.file_format import LIBVER
from recorder._storage.journal.pages import PAGE, PagedFile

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

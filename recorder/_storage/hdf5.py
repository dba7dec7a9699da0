"""Groups, attributes and growing datasets, through h5py's low-level calls: a third of the cost."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5p, h5s, h5t, h5z

from recorder._base.arrays import Array
from recorder._data.codecs import checksum, stored_dtype

_DEFLATE_RATIO = 1032
"""The highest that there is. A small copy of a run compresses its summaries."""
_CHECKED_BYTES = 3900
"""HDF5 has checksums of its own only for attributes up to about this size."""


@functools.lru_cache(maxsize=256)
def hdf5_type(dtype: np.dtype[Any]) -> Any:
    """The HDF5 type in which values of `dtype` are stored."""
    if dtype.kind == "U":
        return h5t.py_create(h5py.string_dtype("utf-8", stored_dtype(dtype).itemsize), logical=True)
    return h5t.py_create(dtype, logical=True)


@functools.cache
def _group_options() -> Any:
    options = h5p.create(h5p.GROUP_CREATE)
    options.set_obj_track_times(False)
    options.set_attr_phase_change(32, 16)  # past 8 by default, attributes get a 2 KB index
    return options


@functools.cache
def scalar_space() -> Any:
    """The dataspace of a single value."""
    return h5s.create(h5s.SCALAR)


def limit_cache(file: h5py.File) -> None:
    """HDF5's default of 32 MB for what it has read of a file takes 500 MB of real memory."""
    cache = file.id.get_mdc_config()
    cache.max_size = 2**21
    file.id.set_mdc_config(cache)


def create_group(parent: Any, name: str) -> Any:
    """A new group in the open group or file `parent`."""
    return h5py.h5g.create(parent, name.encode(), gcpl=_group_options())


def write_attribute(owner: Any, name: str, value: Any) -> None:
    """Add an attribute. Text is UTF-8 of fixed length; `str` attributes cost 4 KB an episode."""
    if isinstance(value, str):
        array = np.array(value.encode(errors="replace"))
        kind = h5t.C_S1.copy()
        kind.set_size(array.itemsize)
        kind.set_strpad(h5t.STR_NULLPAD)
        kind.set_cset(h5t.CSET_UTF8)
    else:
        array = np.asarray(value)
        kind = hdf5_type(array.dtype)
    space = h5s.create_simple(array.shape) if array.ndim else scalar_space()
    h5a.create(owner, name.encode(), kind, space).write(array, mtype=kind)
    if array.nbytes > _CHECKED_BYTES:
        write_attribute(owner, f"{name}_adler32", np.uint32(checksum(array)))


def replace_attribute(owner: Any, name: str, value: Any) -> None:
    """Add an attribute, in the place of any that has its name."""
    for old in (name.encode(), f"{name}_adler32".encode()):
        if h5a.exists(owner, old):
            h5a.delete(owner, old)
    write_attribute(owner, name, value)


def append_rows(file: Any, path: str, rows: Array) -> Any:
    """Append to a dataset of the same dtype, and return it open."""
    return append_columns(file, {path: rows})[0]


def append_columns(file: Any, columns: Mapping[str, Array]) -> list[Any]:
    """`append_rows` for datasets of one length that grow alike. They share their dataspaces."""
    datasets = [h5d.open(file, path.encode()) for path in columns]
    length, shape = datasets[0].shape[0], next(iter(columns.values())).shape
    extent = (length + shape[0], *shape[1:])
    source, target = h5s.create_simple(shape), h5s.create_simple(extent)
    target.select_hyperslab((length, 0)[: len(shape)], shape)
    for dataset, rows in zip(datasets, columns.values(), strict=True):
        dataset.set_extent(extent)
        dataset.write(source, target, rows, mtype=hdf5_type(rows.dtype))
    return datasets


def memory_types(holder: Any) -> tuple[np.dtype[Any], Any]:
    """The numpy dtype of an open attribute or dataset, and the HDF5 type to read it as."""
    return _memory_types(holder.get_type().encode())


@functools.lru_cache(maxsize=1024)
def _memory_types(encoded: bytes) -> tuple[np.dtype[Any], Any]:
    """h5py works both out anew for every read, which takes longer than a small read itself."""
    dtype = h5t.decode(encoded).dtype
    return dtype, h5t.py_create(dtype)


def read_attribute(owner: Any, name: str) -> Any:
    """An attribute of an open group: a number, the bytes of a text, or an array."""
    attribute = h5a.open(owner, name.encode())
    dtype, memory_type = memory_types(attribute)
    value = np.empty(attribute.shape, dtype)
    attribute.read(value, mtype=memory_type)
    if value.nbytes > _CHECKED_BYTES:
        found = checksum(value)
        if optional_attribute(owner, f"{name}_adler32", found) != found:
            raise ValueError(f"its {name} does not match its checksum")
    return value if value.ndim else value.item()


def optional_attribute(owner: Any, name: str, default: Any = None) -> Any:
    """`read_attribute`, or `default` if the group lacks it."""
    return read_attribute(owner, name) if h5a.exists(owner, name.encode()) else default


def create_growing(
    parent: Any, path: str, dtype: str, row: tuple[int, ...], chunk: int, **options: Any
) -> Any:
    """An empty dataset that `append_rows` can grow, in a high-level group or file."""
    return parent.create_dataset(
        path, (0, *row), dtype, maxshape=(None, *row), chunks=(chunk, *row), **options
    )


def read_whole(parent: Any, path: str, dtype: str, known_rows: int = 0) -> Array:
    """All rows of a growing dataset, or ValueError if it claims more than the file holds.

    Up to `known_rows` may be left to its fill value.
    """
    dataset = h5d.open(parent, path.encode())
    options, shape = dataset.get_create_plist(), dataset.shape
    filters = [options.get_filter(at)[0] for at in range(options.get_nfilters())]
    most = dataset.get_storage_size() * (_DEFLATE_RATIO if h5z.FILTER_DEFLATE in filters else 1)
    values = max(most // np.dtype(dtype).itemsize, known_rows)
    if options.get_layout() != h5d.CHUNKED or values < math.prod(shape):
        raise ValueError(f"{path} is not stored in full")
    rows = np.empty(shape, dtype)
    dataset.read(h5s.ALL, h5s.ALL, rows, mtype=hdf5_type(rows.dtype))
    return rows

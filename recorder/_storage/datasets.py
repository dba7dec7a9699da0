"""Write datasets and attributes through h5py's low-level calls, at a third of the usual cost."""

import functools
from collections.abc import Callable
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5p, h5s, h5t, h5z

from recorder._base.arrays import Array
from recorder._episodes.codecs import stored_dtype
from recorder._episodes.packing import PackedColumn
from recorder._episodes.spill import Chunk


@functools.lru_cache(maxsize=256)
def _hdf5_type(dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "U":
        return h5t.py_create(h5py.string_dtype("utf-8", stored_dtype(dtype).itemsize), logical=True)
    return h5t.py_create(dtype, logical=True)


@functools.cache
def _link_options() -> Any:
    options = h5p.create(h5p.LINK_CREATE)
    options.set_create_intermediate_group(True)
    options.set_char_encoding(h5t.CSET_UTF8)
    return options


@functools.cache
def _group_options() -> Any:
    options = h5p.create(h5p.GROUP_CREATE)
    options.set_obj_track_times(False)
    options.set_attr_phase_change(32, 16)  # past 8 by default, attributes get a 2 KB index
    return options


@functools.cache
def _scalar() -> Any:
    return h5s.create(h5s.SCALAR)


def create_group(parent: Any, name: str) -> Any:
    """A new group in the open group or file `parent`."""
    return h5py.h5g.create(parent, name.encode(), gcpl=_group_options())


def write_column(
    group: Any,
    path: str,
    column: PackedColumn,
    hdf5_filter: int | None,
    load: Callable[[Chunk], bytes],
) -> None:
    """Store the chunks as they are, in a dataset that can grow along its first axis."""
    kind, name = _hdf5_type(column.dtype), path.encode()
    options = h5p.create(h5p.DATASET_CREATE)
    options.set_obj_track_times(False)
    if not column.shape:
        dataset = h5d.create(group, name, kind, _scalar(), dcpl=options, lcpl=_link_options())
        value = np.frombuffer(load(column.chunks[0]), stored_dtype(column.dtype))
        dataset.write(h5s.ALL, h5s.ALL, value, mtype=kind)
        return
    row_shape = column.shape[1:]
    options.set_chunk((column.chunk_rows, *row_shape))
    if hdf5_filter:
        # An optional filter need not be installed, and HDF5 never runs it on ready chunks.
        options.set_filter(hdf5_filter, h5z.FLAG_OPTIONAL, (1,))
    space = h5s.create_simple(column.shape, (h5s.UNLIMITED, *row_shape))
    dataset = h5d.create(group, name, kind, space, dcpl=options, lcpl=_link_options())
    corner = (0,) * len(row_shape)
    for index, chunk in enumerate(column.chunks):
        dataset.write_direct_chunk((index * column.chunk_rows, *corner), load(chunk))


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
        kind = _hdf5_type(array.dtype)
    space = h5s.create_simple(array.shape) if array.ndim else _scalar()
    h5a.create(owner, name.encode(), kind, space).write(array, mtype=kind)


def append_rows(file: Any, path: str, rows: Array, length: int) -> None:
    """Append to a dataset of the same dtype that now has `length` rows."""
    dataset = h5d.open(file, path.encode())
    dataset.set_extent((length + len(rows), *rows.shape[1:]))
    target = dataset.get_space()
    target.select_hyperslab((length, 0)[: rows.ndim], rows.shape)
    dataset.write(h5s.create_simple(rows.shape), target, rows, mtype=_hdf5_type(rows.dtype))

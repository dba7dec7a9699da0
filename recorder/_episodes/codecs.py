"""Compress one chunk in the form that HDF5's filter of the same name reads."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from isal import igzip_lib, isal_zlib

from recorder._base.arrays import Array
from recorder._base.extras import require

GZIP_FILTER = 1
ZSTD_FILTER = 32015
EMPTY_CHECKSUM = 1


@dataclass(frozen=True)
class Codec:
    """`decompress` takes the raw size, and never returns much more than that."""

    hdf5_filter: int | None
    compress: Callable[[Any], bytes]
    decompress: Callable[[bytes, int], bytes]

    def checksum(self, rows: Array, whole_chunk: bytes | None, previous: int) -> int:
        """`checksum(rows, previous)`. A gzip chunk of just those rows has it in its last bytes."""
        if whole_chunk is None or self.hdf5_filter != GZIP_FILTER:
            return checksum(rows, previous)
        (b1, a1), (b2, a2) = (
            divmod(x, 2**16) for x in (previous, int.from_bytes(whole_chunk[-4:]))
        )
        return (b1 + b2 + rows.nbytes * (a1 - 1)) % 65521 << 16 | (a1 + a2 - 1) % 65521


def codec_named(name: str | None) -> Codec:
    """The codec for a `compression` argument."""
    if name is None:
        return Codec(None, bytes, lambda data, size: data)
    if name == "gzip":
        return Codec(GZIP_FILTER, lambda raw: isal_zlib.compress(raw, 1), _inflate)
    if name == "zstd":
        zstandard = require("zstandard", "zstd")
        return Codec(
            ZSTD_FILTER,
            zstandard.ZstdCompressor(level=1).compress,
            lambda data, size: zstandard.ZstdDecompressor().stream_reader(data).read(size + 1),
        )
    raise ValueError(f"compression is {name!r}, expected 'gzip', 'zstd' or None.")


def _inflate(data: bytes, size: int) -> bytes:
    stream = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
    raw = stream.decompress(data, size + 1)
    if not stream.eof or stream.unused_data:  # only its end checks the stream's checksum
        raise ValueError("a chunk does not end where it should")
    return raw


def raw_bytes(array: Array) -> Any:
    """The C-order bytes of `array`, as a buffer; a copy only if it is not contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def checksum(array: Array, previous: int = EMPTY_CHECKSUM) -> int:
    """`zlib.adler32(array.tobytes(), previous)`. It is the one that gzip chunks carry anyway."""
    return isal_zlib.adler32(raw_bytes(array), previous)


def stored_form(array: Array) -> Array:
    """Text as UTF-8, since HDF5 has no type for numpy's UTF-32; anything else as it is."""
    if array.dtype.kind != "U":
        return array
    return np.char.encode(array, "utf-8", "surrogatepass").astype(stored_dtype(array.dtype))


def stored_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype of `stored_form`: four bytes for each character of text."""
    return np.dtype(f"S{dtype.itemsize}") if dtype.kind == "U" else dtype


def text_form(stored: Array) -> Array:
    """Undo `stored_form` on text."""
    text = np.char.decode(stored, "utf-8", "surrogatepass")
    return np.asarray(text, dtype=f"U{stored.dtype.itemsize // 4}").reshape(stored.shape)

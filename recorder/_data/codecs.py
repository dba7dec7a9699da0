"""Compress and checksum one chunk of rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from isal import igzip_lib, isal_zlib

from recorder._base.arrays import Array
from recorder._base.errors import InputError, require

EMPTY_CHECKSUM = 1
_ADLER_MODULUS = 65521


@dataclass(frozen=True)
class Codec:
    """One way to compress chunks."""

    name: str | None
    compress: Callable[[Any], bytes]
    decompress: Callable[[bytes, int], bytes]
    """Takes the raw size too, and never returns much more. ValueError if the chunk is bad."""

    def checksum(self, rows: Array, whole_chunk: bytes | None, previous: int) -> int:
        """`checksum(rows, previous)`. A gzip chunk of just those rows has it in its last bytes."""
        if whole_chunk is None or self.name != "gzip":
            return checksum(rows, previous)
        return adler32_combine(previous, int.from_bytes(whole_chunk[-4:]), rows.nbytes)


def codec_named(name: str | None) -> Codec:
    """The codec for a `compression` argument."""
    if name is None:
        return Codec(None, bytes, lambda data, size: data)
    if name == "gzip":
        return Codec(name, lambda raw: isal_zlib.compress(raw, 1), _inflate)
    if name == "zstd":
        compressor = require("zstandard", "zstd").ZstdCompressor(level=1, write_checksum=True)
        return Codec(name, compressor.compress, _unzstd)
    raise InputError(f"compression is {name!r}, expected 'gzip', 'zstd' or None.")


def checks_itself(name: str | None, chunk: bytes) -> bool:
    """Whether decompressing `chunk` would notice damage. Format 1's zstd chunks would not."""
    has_checksum_flag = len(chunk) > 4 and bool(chunk[4] & 0b100)
    return name == "gzip" or (name == "zstd" and has_checksum_flag)


def _inflate(data: bytes, size: int) -> bytes:
    stream = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
    try:
        raw = stream.decompress(data, size + 1)
    except isal_zlib.error as error:  # type: ignore[misc]  # its stub is wrong
        raise ValueError(str(error)) from error
    if not stream.eof or stream.unused_data:  # only its end checks the stream's checksum
        raise ValueError("a chunk does not end where it should")
    return raw


def _unzstd(data: bytes, size: int) -> bytes:
    zstandard = require("zstandard", "zstd")
    try:
        if zstandard.frame_content_size(data) > size:
            raise ValueError("a chunk is larger than it should be")
        return bytes(zstandard.ZstdDecompressor().decompress(data, max_output_size=size))
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from error


def raw_bytes(array: Array) -> Any:
    """The C-order bytes of `array`, as a buffer; a copy only if it is not contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def checksum(array: Array, previous: int = EMPTY_CHECKSUM) -> int:
    """`zlib.adler32(array.tobytes(), previous)`. It is the one that gzip chunks carry anyway."""
    return isal_zlib.adler32(array.tobytes() if array.nbytes < 1024 else raw_bytes(array), previous)


def adler32_combine(first: int, second: int, second_length: int) -> int:
    """The checksum of two pieces joined, from that of each: zlib's function of this name.

    >>> import zlib
    >>> adler32_combine(zlib.adler32(b"ab"), zlib.adler32(b"cde"), 3) == zlib.adler32(b"abcde")
    True
    """
    first_high, first_low = divmod(first, 2**16)
    second_high, second_low = divmod(second, 2**16)
    low = (first_low + second_low - 1) % _ADLER_MODULUS
    high = (first_high + second_high + second_length * (first_low - 1)) % _ADLER_MODULUS
    return high << 16 | low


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


DIGEST_DTYPES = "observation_crc32_dtypes"
"""A key of an episode's info: the dtype of each array that its checksums cover, by its path below
the observations. Without it, they cover every array, in the dtypes of the observation space."""


def observation_digest(leaves: Mapping[str, Array]) -> int:
    """The CRC-32 of one observation's arrays, in the order of their paths. Text counts as UTF-8.

    >>> import zlib, numpy as np
    >>> observation_digest({"observations": np.uint8([1, 2])}) == zlib.crc32(bytes([1, 2]))
    True
    """
    digest = 0
    for path in sorted(leaves):
        leaf = leaves[path]
        if leaf.dtype.kind == "U":
            digest = isal_zlib.crc32("".join(leaf.flat).encode(errors="surrogatepass"), digest)
        else:
            digest = isal_zlib.crc32(raw_bytes(leaf), digest)
    return digest

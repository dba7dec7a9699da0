"""The checksum that stands in for an observation that is not stored."""

from collections.abc import Mapping

from isal import isal_zlib

from recorder._base.arrays import Array
from recorder._episodes.codecs import raw_bytes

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

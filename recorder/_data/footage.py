"""What an episode holds only to be watched: its film, and the scene that its poses belong to."""

import numpy as np

from recorder._data.codecs import EMPTY_CHECKSUM, checksum, codec_named
from recorder._data.packing import PackedColumn
from recorder._data.spill import ChunkStore

FILM_BYTES, FILM_ENDS = FILM = ("_film/bytes", "_film/ends")
"""The datasets of a film: its frames as files end to end, and the offset at which each ends."""
SCENE = "scene"
"""The attribute of an episode that names its scene, and the columns that hold its poses."""
SCENES = "scenes"
"""The root group with each scene's zip file, under its SHA-256."""
POSE = ("qpos", "mocap_pos", "mocap_quat")
"""The fields of MuJoCo's `MjData` that place all bodies."""
LOOKS = (
    *("body_pos", "body_quat", "geom_pos", "geom_quat", "geom_size", "geom_rgba"),
    *("site_pos", "site_size", "site_rgba", "mat_rgba", "hfield_data"),
)
"""The fields of `MjModel` that envs change between episodes, and that show in a picture."""

_CHUNK_BYTES = 2**18


def pack_bytes(data: bytes | bytearray, store: ChunkStore) -> PackedColumn:
    """Some bytes as a dataset of uint8, in chunks that have their own checksums."""
    codec, size = codec_named("gzip"), min(len(data), _CHUNK_BYTES) or 1
    pieces = (data[at : at + size].ljust(size, b"\0") for at in range(0, len(data), size))
    chunks = [store.hold(codec.compress(piece)) for piece in pieces]
    whole = checksum(np.frombuffer(data, np.uint8), EMPTY_CHECKSUM)
    return PackedColumn(np.dtype(np.uint8), (len(data),), size, chunks, whole, codec.name)

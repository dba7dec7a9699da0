"""Single frames for the page: text as it is, and pictures as data URLs."""

import base64
import functools
import io
from typing import Any

from recorder._base.arrays import Array
from recorder._base.errors import require
from recorder._storage.stored_episode import StoredEpisode
from recorder._video.cameras import StoredFrames, camera_names, choose_camera

MAX_FRAMES = 64
"""No answer has more frames than this."""

_ANSWER_BYTES = 4 * 2**20
_VERIFIED_BYTES = 16 * 2**20
_LOSSLESS_PIXELS = 256 * 256


def still(frame: Array | str) -> str:
    """A small picture becomes a PNG, with every pixel exact, and a large one a JPEG.

    Large PNGs would come too slowly through an SSH tunnel to play.
    """
    if isinstance(frame, str):
        return frame
    image, file = require("PIL.Image", "view").fromarray(frame), io.BytesIO()
    if image.width * image.height <= _LOSSLESS_PIXELS:
        kind, options = "png", {"compress_level": 2}
    else:
        kind, options = "jpeg", {"quality": 92, "subsampling": 0}
    image.save(file, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def stored_stills(
    episode: StoredEpisode, camera: str | None, start: int, count: int
) -> dict[str, Any]:
    """Up to `count` frames of a stored camera, from `start` on; fewer if they are large."""
    name = choose_camera(episode, camera_names(episode.types), camera)
    stored = _camera(episode, name)
    count = min(count, MAX_FRAMES, 1 + _ANSWER_BYTES // max(episode.types[name].nbytes, 1))
    frames = [still(frame) for frame in stored.read(start, start + count)]
    facts = {"total": len(stored), "is_text": stored.is_text, "caption": stored.caption}
    return {"start": start, "frames": frames, **facts}


@functools.lru_cache(maxsize=32)
def _camera(episode: StoredEpisode, name: str) -> StoredFrames:
    """A camera remembers its scale of values, which takes a pass over the column to find."""
    if len(episode) * episode.types[name].nbytes <= _VERIFIED_BYTES:
        episode.verify(name)  # small rows are not compressed, so their chunks have no checksums
    return StoredFrames(episode, name)

"""Figures and clips in the form in which a page holds them: as data URLs of a bounded size."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from recorder._base.errors import require
from recorder._replay.replay import Replayer
from recorder._storage.stored_episode import StoredEpisode
from recorder._video.clips import VideoOptions, fps_of
from recorder._video.encode import data_url, plain_text, write_mp4
from recorder._video.images import enlarge

_MOST_FRAMES, _MOST_SCREENS = 240, 8
_BEFORE, _AFTER = 60, 15
"""How many frames a clip has on each side of its moment."""
_SIDE, _DARKEST = 420, 32


class Media(NamedTuple):
    """A picture, a video with its picture, or screens of text."""

    picture: str = ""
    video: str = ""
    text: str = ""
    remark: str = ""
    narrow: str = ""
    """A figure once more, laid out for a phone."""


def figure(plot: Callable[..., None], size: int) -> Media:
    """What `plot` draws: as SVG, which stays sharp, unless that takes more than `size` bytes."""

    def drawn(draw: Callable[[Path], None]) -> str:
        sharp = data_url(draw, "image/svg+xml")
        return sharp if len(sharp) <= size // 2 else data_url(draw, "image/png")

    return Media(drawn(plot), narrow=drawn(lambda path: plot(path, narrow=True)))


def clip(episode: StoredEpisode, moment: int | None, replayer: Replayer, size: int) -> Media:
    """The frames around `moment`, or else the whole episode, in about `size` bytes at most."""
    if moment is None:
        stride = 1 + len(episode) // _MOST_FRAMES
        start, stop = len(episode) % stride, None  # so that the last frame is among them
    else:
        start, stop, stride = max(moment - _BEFORE, 0), moment + _AFTER, 1
    frames = VideoOptions(start=start, stop=stop).frames(episode, replayer, stride=stride)
    steps = frames.span(start, stop, stride)
    items = [x if frames.is_text else _fitted(x) for x in frames.read(start, stop, stride)]
    last = min(len(episode) if moment is None else moment - start, len(items) - 1)
    remark = f"The clip shows one frame in {stride:,}. " if stride > 1 else ""
    if not episode.recipe and frames.view == "agent":  # nobody expects a replay of it
        frames.note = None
    remark += f"{frames.caption} "
    if frames.is_text:
        shown = [*zip(steps, items, strict=True)][: last + 1][-_MOST_SCREENS:]
        text = "\n\n".join(f"frame {step:,}\n{plain_text(x)}" for step, x in shown)
        return Media(text=text, remark=remark)
    if 0 < (top := int(max(map(np.max, items)))) < _DARKEST:  # as in a board of small codes
        items = [image.point(lambda value: value * 255 // top) for image in items]
        remark += f"It is brightened, so that {top} is white."
    fps = fps_of(episode)
    items += items[-1:] * round(fps)  # the end stays for a second before the clip starts again
    bitrate = int(4 * size / (len(items) / fps + 1))  # half is for base64 and the picture
    pictures = map(np.asarray, items)
    video = data_url(lambda to: write_mp4(to, pictures, fps, bitrate=bitrate), "video/mp4")
    picture = data_url(items[last].save, "image/jpeg")
    return Media(picture, video, remark=remark)


def _fitted(frame: Any) -> Any:
    """A frame as an image whose longer side is `_SIDE` or a little less."""
    image = require("PIL.Image", "view").fromarray(enlarge(frame, _SIDE))
    image.thumbnail((_SIDE, _SIDE))
    return image

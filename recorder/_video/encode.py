"""Write frames as H.264 or as an asciicast, one at a time."""

import base64
import itertools
import json
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError, require
from recorder._base.files import replacing

SIDE = 512
"""Small frames are enlarged to about this many pixels."""

_BT601 = 6  # what the conversion from RGB uses; untagged, browsers assume BT.709
_ANSI_CODE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def write_mp4(
    path: Path,
    frames: Iterable[Array],
    fps: float,
    *,
    lossless: bool = False,
    bitrate: int = 0,
    comment: str = "",
) -> int:
    """Encode RGB frames, and return how many. A failure leaves no file.

    Browsers play the default, yuv420p. `lossless` keeps every pixel, for ffmpeg-based readers.
    A `bitrate` asks for a small file, of at most so many bits a second after the first second.
    """
    av = require("av", "view")
    if not 0.01 <= fps <= 1000:
        raise InputError(f"fps is {fps}, expected 0.01 to 1000.")
    frames = iter(frames)
    first = next(frames, None)
    if first is None:
        raise InputError(f"There are no frames to write to {path}.")
    padding = [(0, 0 if lossless else side % 2) for side in first.shape[:2]]
    count = 0
    try:
        with (
            replacing(path) as new,
            av.open(f"file:{new}", "w", format="mp4", options={"movflags": "+faststart"}) as file,
        ):
            if comment:
                file.metadata["comment"] = comment
            rate = Fraction(fps).limit_denominator(1001)
            stream = file.add_stream("libx264rgb" if lossless else "libx264", rate=rate)
            codec = stream.codec_context
            codec.height, codec.width = np.pad(first[..., 0], padding).shape
            if lossless:
                codec.pix_fmt, codec.options = "rgb24", {"qp": "0", "preset": "veryfast"}
            else:
                # Frequent key frames and no B-frames make stepping backwards quick.
                codec.pix_fmt, codec.colorspace = "yuv420p", _BT601
                codec.options = {"crf": "16", "preset": "superfast", "g": "30", "bf": "0"}
                if bitrate:
                    limits = {"maxrate": str(bitrate), "bufsize": str(bitrate)}
                    codec.options = {"crf": "22", "preset": "veryfast", **limits}
            for frame in itertools.chain([first], frames):
                padded = np.pad(frame, [*padding, (0, 0)], "edge") if np.any(padding) else frame
                picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(padded), format="rgb24")
                file.mux(stream.encode(picture))
                count += 1
            file.mux(stream.encode())
    except av.FFmpegError as error:
        size = f"{first.shape[1]} x {first.shape[0]}"
        raise OSError(f"The H.264 encoder failed on {path} ({size}): {error.strerror}.") from None
    return count


def read_mp4(path: Path) -> Iterator[Array]:
    """The frames of a video file, as RGB."""
    av = require("av", "view")
    try:
        # With a file object and a fixed format, the file cannot make ffmpeg open anything else.
        with path.open("rb") as raw, av.open(raw, format="mp4") as file:
            stream = file.streams.video[0]
            if stream.codec_context is None:  # decoding it would crash PyAV before 18.1
                raise InputError("its codec is unknown")
            for frame in file.decode(stream):
                yield frame.to_ndarray(format="rgb24")
    except (av.FFmpegError, IndexError, ValueError) as error:
        raise InputError(f"{path} is no readable video: {error}.") from None


def write_asciicast(path: Path, screens: Iterable[str], fps: float, title: str = "") -> int:
    """Write screens of text in asciicast's version 1, and return how many."""
    if not fps > 0:
        raise InputError(f"fps is {fps}, expected a number above 0.")
    count, width, height = 0, 1, 1
    with replacing(path) as new, new.open("w", encoding="ascii") as file:
        file.write(f'{{"version": 1, "title": {json.dumps(title)}, "stdout": [')
        for screen in screens:
            if not isinstance(screen, str):
                raise InputError(f"Frame {count} is bad: it is {screen!r:.40}, expected text.")
            lines = plain_text(screen).split("\n")
            width, height = max(width, *map(len, lines)), max(height, len(lines))
            event = [1 / fps, "\x1b[2J\x1b[H" + screen.replace("\n", "\r\n")]
            file.write((",\n" if count else "\n") + json.dumps(event))
            count += 1
        file.write(f'\n], "width": {width}, "height": {height}, "duration": {count / fps}}}\n')
    return count


def data_url(write: Callable[[Path], object], kind: str) -> str:
    """What `write` puts into a file of this media type, in the form in which a page holds it."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "media." + re.split("[/+]", kind)[1])
        write(path)
        return f"data:{kind};base64,{base64.b64encode(path.read_bytes()).decode()}"


def plain_text(screen: str) -> str:
    """A screen without its colour codes."""
    return _ANSI_CODE.sub("", screen)

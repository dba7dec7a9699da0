"""Frames that the env rendered while it was recorded."""

import functools
import io
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np

from recorder._base.errors import FormatError, require
from recorder._data.footage import FILM_BYTES, FILM_ENDS
from recorder._storage.stored_episode import StoredEpisode
from recorder._video.cameras import DrawnFrames, NoFrames

_BATCH = 32
_PICTURES = (b"\x89PNG", b"\xff\xd8")  # no UTF-8 text begins so


class FilmFrames(DrawnFrames):
    """The stored film: pictures, or screens of text."""

    view, source = "film", "the film taken while recording"

    def __init__(self, episode: StoredEpisode) -> None:
        if not episode.has_film:
            raise NoFrames(
                f"Episode {episode.summary.id} was not filmed. With wrap(film=True) some are, and "
                "their reason says so."
            )
        self._episode = episode
        self._offsets = [0, *episode.film_part(FILM_ENDS).tolist()[: len(episode) + 1]]
        self.is_text = not self._files(range(1))[0].startswith(_PICTURES)
        self.is_whole = len(self) >= len(episode)
        if not self.is_whole:
            self.note = f"It ends after {len(self):,} of {len(episode) + 1:,} frames."

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def read(self, start: int = 0, stop: int | None = None, stride: int = 1) -> Iterator[Any]:
        steps = self.span(start, stop, stride)
        for at in range(0, len(steps), _BATCH):
            yield from map(self._decoded, self._files(steps[at : at + _BATCH]))

    def steps(self) -> Generator[Callable[[], Any]]:
        for step in range(len(self)):
            yield functools.partial(next, self.read(step, step + 1))

    def _files(self, steps: range) -> list[bytes]:
        offsets, first = self._offsets, self._offsets[steps[0]]
        data = self._episode.film_part(FILM_BYTES, first, offsets[steps[-1] + 1]).tobytes()
        return [data[offsets[step] - first : offsets[step + 1] - first] for step in steps]

    def _decoded(self, file: bytes) -> Any:
        if self.is_text:
            return file.decode(errors="replace")
        images = require("PIL.Image", "view")
        try:
            return np.asarray(images.open(io.BytesIO(file), formats=("PNG", "JPEG")).convert("RGB"))
        except (OSError, ValueError, SyntaxError, images.DecompressionBombError):
            said = f"The film of episode {self._episode.summary.id} has a frame that is no picture."
            raise FormatError(said) from None

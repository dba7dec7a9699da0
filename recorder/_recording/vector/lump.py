"""What `RecordEpisodes` remembers about the running episodes of its vector env."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._data.names import ROOM
from recorder._envs.start import Start
from recorder._recording.blocks.block import Block, Details, Ends
from recorder._recording.columns import WrapperColumns
from recorder._recording.infos import reported
from recorder._recording.keeper import no_rows
from recorder._recording.vector.atari_quirks import Dialect

Finals = Callable[[int], dict[str, Array]]
"""From an env to its final observation by column, which is empty if it is unknown."""


class Lump:
    """The intake holds this too, to complete the episodes that are running when it closes."""

    def __init__(
        self, envs: range, columns: WrapperColumns, info_keys: Sequence[str], dialect: Dialect
    ) -> None:
        self.envs, self.is_closed = envs, False
        self.info_keys: Sequence[str] = tuple(info_keys)
        self.observations: dict[str, Array] = {}
        """Our copy of what the envs last returned."""
        self.torn: Ends | None = None
        """After a step that could not be recorded, the ends of the episodes before it."""
        self._columns, self._dialect = columns, dialect
        self._starts: list[Start | None] = [None] * len(envs)

    def begin(self, envs: list[int], info: Mapping[str, Any], noted: Mapping[int, Start]) -> None:
        """These envs were reset. Their `info` may add a seed and a room to what is `noted`."""
        for env in envs:
            self._starts[env] = noted.get(env)
        if envs and (ROOM in info or "seed" in info):
            seeds, rooms = reported(info, "seed", envs), reported(info, ROOM, envs)
            for env, seed, room in zip(envs, seeds, rooms, strict=True):
                self._starts[env] = (self._starts[env] or Start()).with_reported(seed, room)

    def ends(self, envs: Array, finals: Finals, terminated: Array, truncated: Array) -> Ends:
        """The ends of the episodes of `envs`. The flags are those of all the lump's envs."""
        indices, score = envs.tolist(), self._dialect.score
        starts = [self._starts[env] for env in indices]

        def details(at: int) -> Details:
            return self._columns.details(finals(indices[at]), starts[at], self._dialect.info())

        seeds = [start and start.seed for start in starts]
        rooms = [start and start.room for start in starts]
        return Ends(
            envs,
            terminated=terminated.take(envs).tolist(),
            truncated=truncated.take(envs).tolist(),
            seeds=seeds,
            scores=None if score is None else [score] * len(indices),
            reset_rooms=None if rooms.count(None) == len(rooms) else rooms,
            details=details,
        )

    def ends_between_steps(self, chosen: Array, terminated: Array | None) -> Ends:
        """The ends of the `chosen` envs, at their last observations. Most are truncated."""
        if terminated is None:
            terminated = np.zeros(len(chosen), bool)
        return self.ends(
            np.flatnonzero(chosen), rows_of(self.observations), terminated, ~terminated
        )

    def cut_short(self) -> tuple[Block, Ends]:
        """An end for every running episode."""
        everyone = np.ones(len(self.envs), bool)
        ends = self.torn or self.ends_between_steps(everyone, self._dialect.in_doubt)
        return no_rows(self.envs), ends


def rows_of(batches: dict[str, Array]) -> Finals:
    """A function that picks one env's observation out of `batches`."""
    return lambda index: {path: batch[index, ...] for path, batch in batches.items()}

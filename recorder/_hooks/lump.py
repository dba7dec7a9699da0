"""What `RecordEpisodes` remembers about the running episodes of its vector env."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from recorder._episodes.names import ROOM
from recorder._episodes.nesting import Array
from recorder._episodes.summary import EpisodeEnd, RoomsAtReset
from recorder._hooks.spaces import SpaceColumns


class LumpState:
    """The recorder holds this too, to complete the episodes that are running when it closes."""

    def __init__(self, columns: SpaceColumns, first_env: int, num_envs: int) -> None:
        self.columns, self.first_env = columns, first_env
        self.observations: dict[str, Array] = {}
        """Our copy of what the envs last returned; empty before the first reset."""
        self.closed = False
        self._seeds: list[int | None] = [None] * num_envs
        self._rooms: list[tuple[int, ...]] = [()] * num_envs

    def begin(self, index: int, info: Mapping[str, Any], seed: int | None = None) -> None:
        """An env was reset, with `seed` unless its batched `info` reports another."""
        room = None
        if info:
            room, reported = _reported(info, ROOM, index), _reported(info, "seed", index)
            seed = seed if reported is None else reported
        self._seeds[index] = seed if seed is not None and 0 <= seed < 2**64 else None
        self._rooms[index] = () if room is None else RoomsAtReset([room])

    def observation(self, index: int) -> Any:
        """The last observation of one env."""
        leaves = {path: batch[index, ...] for path, batch in self.observations.items()}
        return self.columns.join(leaves) if leaves else None

    def end(
        self, index: int, final: Any, *, terminated: bool, truncated: bool, origin: int = 0
    ) -> EpisodeEnd:
        """The end of one env's episode. The lump's envs are numbered from `origin`."""
        return EpisodeEnd(
            env=origin + index,
            terminated=terminated,
            truncated=truncated,
            final_observation=final,
            rooms=self._rooms[index],
            seed=self._seeds[index],
        )

    def cut(self, index: int, origin: int = 0) -> EpisodeEnd:
        """The end of an episode that is cut short where it stands."""
        final = self.observation(index)
        return self.end(index, final, terminated=False, truncated=True, origin=origin)


def _reported(info: Mapping[str, Any], key: str, index: int) -> int | None:
    """The whole number that one env gave for `key`, if it gave one."""
    values, mask = info.get(key), info.get(f"_{key}")
    if not isinstance(values, np.ndarray) or not values.ndim or not (mask is None or mask[index]):
        return None
    value = values[index]
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    return int(value) if whole else None

"""What `RecordEpisodes` remembers about the running episodes of its vector env."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._envs.spaces import SpaceColumns
from recorder._episodes.boundaries import Boundary
from recorder._episodes.names import ROOM, as_final
from recorder._episodes.nesting import Flat


class LumpState:
    """The recorder holds this too, to complete the episodes that are running when it closes."""

    def __init__(
        self, columns: SpaceColumns, first_env: int, num_envs: int, info_keys: Sequence[str]
    ) -> None:
        self.columns, self.first_env, self.info_keys = columns, first_env, tuple(info_keys)
        self.observations: dict[str, Array] = {}
        """Our copy of what the envs last returned; empty before the first reset."""
        self.closed = False
        self._seeds: list[int | None] = [None] * num_envs
        self._rooms: list[int | None] = [None] * num_envs
        self._final_tuples = tuple(map(as_final, columns.tuples))

    def begin(self, index: int, info: Mapping[str, Any], seed: int | None = None) -> None:
        """An env was reset, with `seed` unless its batched `info` reports another."""
        room = None
        if info:
            room, reported = _reported(info, ROOM, index), _reported(info, "seed", index)
            seed = seed if reported is None else reported
        self._seeds[index] = int(seed) if seed is not None and 0 <= seed < 2**64 else None
        self._rooms[index] = room if room is not None and abs(room) < 2**63 else None

    def observation(self, index: int) -> dict[str, Array]:
        """The last observation of one env, by column."""
        return {path: batch[index, ...] for path, batch in self.observations.items()}

    def end(self, index: int, final: dict[str, Array], terminated: Any, truncated: Any) -> Boundary:
        """The end of one env's episode, with the step that is being recorded."""
        leaves = {as_final(path): array for path, array in final.items()}
        return Boundary(
            env=index,
            stop=1,
            terminated=bool(terminated),
            truncated=bool(truncated),
            final=Flat(leaves, self._final_tuples) if leaves else None,
            seed=self._seeds[index],
            room_at_reset=self._rooms[index],
        )

    def cut(self, index: int, origin: int = 0) -> Boundary:
        """The end of an episode that is cut short. The lump's envs are numbered from `origin`."""
        end = self.end(index, self.observation(index), terminated=False, truncated=True)
        return end._replace(env=origin + index, stop=0)


def _reported(info: Mapping[str, Any], key: str, index: int) -> int | None:
    """The whole number that one env gave for `key`, if it gave one."""
    values, mask = info.get(key), info.get(f"_{key}")
    if not isinstance(values, np.ndarray) or not values.ndim or not (mask is None or mask[index]):
        return None
    value = values[index]
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    return int(value) if whole else None

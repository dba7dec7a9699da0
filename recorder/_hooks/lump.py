"""What `RecordEpisodes` remembers about the running episodes of its vector env."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._envs.spaces import SpaceColumns
from recorder._episodes.block import Block
from recorder._episodes.ends import Details, Ends
from recorder._episodes.names import ROOM, as_final
from recorder._episodes.nesting import Flat
from recorder._hooks.intake import no_rows


class LumpState:
    """The recorder holds this too, to complete the episodes that are running when it closes."""

    def __init__(
        self, columns: SpaceColumns, first_env: int, num_envs: int, info_keys: Sequence[str]
    ) -> None:
        self.columns, self.envs = columns, range(first_env, first_env + num_envs)
        self.info_keys: Sequence[str] = tuple(info_keys)
        self.observations: dict[str, Array] = {}
        """Our copy of what the envs last returned; empty before the first reset."""
        self.is_closed = False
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

    def ends(
        self, envs: list[int], finals: list[dict[str, Array]], terminated: Any, truncated: Any
    ) -> Ends:
        """The ends of these envs' episodes."""

        def details(at: int) -> Details:
            leaves = {as_final(path): array for path, array in finals[at].items()}
            return Details(Flat(leaves, self._final_tuples) if leaves else None)

        return Ends(
            np.array(envs, np.intp),
            terminated=[bool(terminated[index]) for index in envs],
            truncated=[bool(truncated[index]) for index in envs],
            seeds=[self._seeds[index] for index in envs],
            reset_rooms=[self._rooms[index] for index in envs],
            details=details,
        )

    def cut_short(self, envs: list[int] | None = None) -> tuple[Block, Ends]:
        """The ends of the running episodes of these envs, or of all, as truncated."""
        size = len(self.envs)
        envs = list(range(size)) if envs is None else envs
        finals = list(map(self.observation, envs))
        return no_rows(self.envs), self.ends(envs, finals, [False] * size, [True] * size)


def _reported(info: Mapping[str, Any], key: str, index: int) -> int | None:
    """The whole number that one env gave for `key`, if it gave one."""
    values, mask = info.get(key), info.get(f"_{key}")
    if not isinstance(values, np.ndarray) or not values.ndim or not (mask is None or mask[index]):
        return None
    value = values[index]
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    return int(value) if whole else None

"""A block is the `[steps, envs, ...]` arrays of one call. `Ends` says where its episodes end."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from recorder._base.arrays import Array, check_is_array, to_array
from recorder._base.errors import InputError, whole_number
from recorder._data.names import ROOM, Flat, flatten
from recorder._data.packing import Details

LAYOUTS = {"env_major": "[envs, steps, ...]", "time_major": "[steps, envs, ...]"}
SWAPPED = "Its first two axes look swapped: change `layout`, or swap them."


class _Unstated(int):
    """A default of 0 that can be told from a 0 that the caller passed."""


FIRST_ENV: int = _Unstated(0)


class Block(NamedTuple):
    """Views of the caller's arrays. `layout` is None for a single step."""

    columns: Flat
    steps: int
    envs: int
    first_env: int
    layout: str | None
    given: dict[str, Array] | None = None
    """Only wrappers set this: for each column that an env may leave out, the rows that have it.

    Such a block is fitted to the recorder's columns, where any other has to match them.
    """

    def flags(self, value: Any, name: str) -> Array:
        """`value` as a boolean `[steps, envs]` array. Zeros and ones of any dtype will do."""
        array = to_array(value)
        expected = _caller_axes(self.steps, self.envs, self.layout)
        if array.shape != expected:
            swapped = len(expected) == 2 and array.shape == expected[::-1]
            fix = SWAPPED if swapped else "Give one flag for each row of the buffers."
            raise InputError(f"`{name}` has shape {array.shape}, expected {expected}. {fix}")
        if array.dtype != bool:
            if array.dtype.kind not in "iuf" or not ((array == 0) | (array == 1)).all():
                raise InputError(
                    f"`{name}` has {array.dtype} values other than 0 and 1, expected booleans: "
                    "pass a mask, not indices."
                )
            array = array != 0
        return _time_major(array, self.layout)


def make_block(buffers: Any, layout: str | None, first_env: int, num_envs: int) -> Block:
    """Check that all columns cover the same steps of envs that exist."""
    leaves, tuples = flatten(buffers)
    axes = 1 if layout is None else 2
    first_path, first = next(iter(leaves.items()))
    lead = first.shape[:axes]
    for path, array in leaves.items():
        if array.ndim < axes:
            check_is_array(array, f"buffers[{path!r}]")
            form = LAYOUTS[layout] if layout else "[envs, ...]"
            fix = "use record_step for a single step" if layout else "add an env axis"
            raise InputError(f"buffers[{path!r}] has shape {array.shape}, expected {form}: {fix}.")
        if array.shape[:axes] != lead:
            swapped = array.shape[:axes] == lead[::-1]
            raise InputError(
                f"buffers[{path!r}] starts with shape {array.shape[:axes]}, expected {lead} like "
                f"buffers[{first_path!r}]. "
                + (SWAPPED if swapped else "Give every column the same envs and steps.")
            )
    columns = {path: _time_major(array, layout) for path, array in leaves.items()}
    steps, envs = columns[first_path].shape[:2]
    start = whole_number(first_env, "first_env")
    if not 0 <= start < num_envs:
        raise InputError(f"first_env is {start}, expected 0 to {num_envs - 1}: check num_envs.")
    # A swapped block with fewer steps than envs would pass for the first lump.
    doubtful = layout and first_env is FIRST_ENV and envs < steps == num_envs
    if not 0 < envs <= num_envs - start or doubtful:
        if layout and 0 < steps <= num_envs - start:
            expected = _caller_axes(envs, steps, layout)
            lump = " If it is a lump, pass first_env=0." if doubtful else ""
            raise InputError(
                f"buffers[{first_path!r}] starts with shape {lead}, expected {expected} for "
                f"num_envs={num_envs}. {SWAPPED}{lump}"
            )
        raise InputError(
            f"buffers[{first_path!r}] covers {envs} envs from first_env={start}, expected 1 to "
            f"{num_envs - start}: check num_envs and first_env."
        )
    return Block(Flat(columns, tuples), steps, envs, start, layout)


def check_rooms(block: Block, mask: Array | None) -> None:
    """Rooms may come in a float buffer, as long as they are whole."""
    rooms = block.columns.leaves.get(ROOM)
    if rooms is None or rooms.dtype.kind != "f":
        return
    rooms = rooms if mask is None else rooms[mask]
    broken = rooms[~(np.abs(rooms) < 2.0**63) | (rooms != np.floor(rooms))]
    if broken.size:
        raise InputError(
            f"buffers[{ROOM!r}] holds {broken[0]}, expected whole numbers: "
            "convert it, or use another name."
        )


def _caller_axes(steps: int, envs: int, layout: str | None) -> tuple[int, ...]:
    if layout is None:
        return (envs,)
    return (envs, steps) if layout == "env_major" else (steps, envs)


def _time_major(array: Array, layout: str | None) -> Array:
    if layout is None:
        return array[None]
    return array.swapaxes(0, 1) if layout == "env_major" else array


class Ends(NamedTuple):
    """The ends of a block, env by env and in time order. A field of None is unknown for all."""

    envs: Array
    """Counted within the block."""
    stops: Array | None = None
    """The row after each episode's last. None if all end with the block, no env twice."""
    fields: Mapping[str, Iterable[Any]] = {}
    """Fields of the summaries, such as `terminated` and `seed`."""
    scores: Sequence[float | None] | None = None
    """These override the sum of the rewards."""
    last_rooms: Sequence[tuple[int, ...]] | None = None
    """Rooms that count from the last row, unless the `room` column has them earlier."""
    reset_rooms: Sequence[int | None] | None = None
    """The room in which each episode began."""
    outcomes: Sequence[Mapping[str, float]] | None = None
    job_steps: Array | None = None
    """The job's step at each end, and so at the start of the env's next episode."""
    details: Callable[[int], Details] = lambda index: Details()
    """Takes the index of an end. It is called only for the episodes that are kept."""


def no_rows(envs: int) -> Block:
    """A block that only ends episodes, between two steps."""
    return Block(Flat({}), 0, envs, 0, None)


NO_ENDS = Ends(np.zeros(0, np.intp))

"""Bring the three ways of giving episode boundaries into one checked form."""

import itertools
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from recorder._base.arrays import Array, is_tensor, to_array
from recorder._base.errors import InputError, whole_number
from recorder._data.names import FINAL_OBSERVATION, Flat, check_storable, flatten
from recorder._data.packing import Details
from recorder._data.schema import Schema
from recorder._data.summary import EpisodeEnd
from recorder._recording.buffers.blocks.block import NO_ENDS, Block, Ends

_WHOLE = {"cut_short": itertools.repeat(False)}


class _CheckedEnd(NamedTuple):
    """An `EpisodeEnd` whose values are known to be good."""

    env: int
    stop: int
    terminated: bool | None
    truncated: bool | None
    cut_short: bool
    seed: int | None
    score: float | None
    rooms: tuple[int, ...]
    details: Details


def find_ends(block: Block, schema: Schema, ends: Any, starts: Any) -> Ends:
    """The ends that the arguments of `record` describe."""
    if starts is not None:
        if ends is not None:
            raise InputError("Both `ends` and `starts` are given, expected one: drop the other.")
        return _from_flags(block.flags(starts, "starts"), offset=0)
    if ends is None:
        return NO_ENDS
    if isinstance(ends, EpisodeEnd):
        raise TypeError("`ends` is one EpisodeEnd, expected a list of them: pass ends=[end].")
    if isinstance(ends, list | tuple) and (not ends or isinstance(ends[0], EpisodeEnd)):
        return _from_list([_checked(end, block, schema) for end in ends])
    return _from_flags(block.flags(ends, "ends"), offset=1)


def unfinished(num_envs: int) -> Ends:
    """The ends that a close gives all envs: neither terminated nor truncated."""
    neither = dict.fromkeys(("terminated", "truncated"), itertools.repeat(False))
    return Ends(np.arange(num_envs), None, neither | {"cut_short": itertools.repeat(True)})


def _from_flags(flags: Array, offset: int) -> Ends:
    places = np.flatnonzero(flags.T)
    if len(flags) == offset == 1:
        return Ends(places, fields=_WHOLE)
    envs, rows = np.divmod(places, max(len(flags), 1))
    return Ends(envs, rows + offset, _WHOLE)


def _from_list(ends: list[_CheckedEnd]) -> Ends:
    if not ends:
        return NO_ENDS
    ends.sort(key=operator.attrgetter("env", "stop"))
    envs, stops, terminated, truncated, cut, seeds, scores, rooms, details = zip(*ends, strict=True)
    return Ends(
        np.array(envs),
        np.array(stops),
        {"terminated": terminated, "truncated": truncated, "cut_short": cut, "seed": seeds},
        scores,
        last_rooms=rooms if any(rooms) else None,
        details=details.__getitem__,
    )


def _checked(end: EpisodeEnd, block: Block, schema: Schema) -> _CheckedEnd:
    if not isinstance(end, EpisodeEnd):
        raise TypeError(f"`ends` holds {end!r}, expected only EpisodeEnd objects.")
    env = whole_number(end.env, "EpisodeEnd.env")
    if not 0 <= env < block.envs:
        raise InputError(
            f"EpisodeEnd.env is {env}, expected 0 to {block.envs - 1}: count it from first_env."
        )
    stop = block.steps if end.stop is None else whole_number(end.stop, "EpisodeEnd.stop")
    if not 0 <= stop <= block.steps:
        raise InputError(
            f"EpisodeEnd.stop is {stop}, expected 0 to {block.steps}: "
            "count it from the first row of this call."
        )
    seed = None if end.seed is None else whole_number(end.seed, "EpisodeEnd.seed")
    if seed is not None and not 0 <= seed < 2**64:
        raise InputError(
            f"EpisodeEnd.seed is {seed}, expected 0 to 2**64 - 1: put other seeds in `info`."
        )
    if end.info is not None and not isinstance(end.info, Mapping):
        raise TypeError(f"EpisodeEnd.info is a {type(end.info).__name__}, expected a dict.")
    try:
        score = None if end.score is None else float(_plain(end.score))
    except (TypeError, ValueError):
        raise TypeError(f"EpisodeEnd.score is {end.score!r}, expected one number.") from None
    final = None if end.final_observation is None else _final(end.final_observation, schema)
    return _CheckedEnd(
        env,
        stop,
        None if end.terminated is None else bool(end.terminated),
        None if end.truncated is None else bool(end.truncated),
        bool(end.cut_short),
        seed,
        score,
        _rooms(end.rooms),
        Details(final, end.info),
    )


def _plain(value: Any) -> Any:
    return to_array(value).item() if is_tensor(value) else value


def _rooms(given: Any) -> tuple[int, ...]:
    try:
        rooms = tuple(map(operator.index, given))
    except TypeError:
        raise TypeError(f"EpisodeEnd.rooms is {given!r}, expected a collection of ints.") from None
    if rooms and not -(2**63) <= min(rooms) <= max(rooms) < 2**63:
        raise InputError(f"EpisodeEnd.rooms is {given!r}, expected ints that fit in an int64.")
    return rooms


def _final(observation: Any, schema: Schema) -> Flat:
    if type(observation) is np.ndarray:
        final = Flat({FINAL_OBSERVATION: to_array(observation)})
    else:
        final = flatten({FINAL_OBSERVATION: observation}, "EpisodeEnd")
    for path, array in final.leaves.items():
        check_storable(array.dtype, array.shape, path)
        column = schema.types.get(f"{schema.observations}{path[len(FINAL_OBSERVATION) :]}")
        if column and array.shape != column.shape:
            raise InputError(
                f"EpisodeEnd.{path} has shape {array.shape}, expected {column.shape} like a row "
                f"of {schema.observations!r}: pass that env's observation alone."
            )
    return final

"""The columns that both wrappers record, and the blocks that they make of them."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from recorder._base.arrays import Array, to_array
from recorder._base.errors import InputError
from recorder._data import names
from recorder._data.codecs import DIGEST_DTYPES, observation_digest
from recorder._data.nesting import Flat, check_storable, flatten
from recorder._envs.spaces import AnySpace, SpaceColumns
from recorder._envs.start import Start
from recorder._recording.blocks.block import Block, Details
from recorder._recording.infos import InfoColumns, Sparse, whole_rooms

logger = logging.getLogger("recorder")

ColumnMaker = Callable[[Any, Any], Mapping[str, Any]]
"""The `columns` argument: from an observation and an info to more columns."""

_OURS = ("observations", "actions", "rewards", "infos", names.FINAL_OBSERVATION)
_RESERVED = (*_OURS, names.ACTION_DTYPES, names.OBSERVATION_DIGEST)
_FIXED_SHAPES = (
    "Only arrays of a fixed shape are stored: Box, Discrete, MultiDiscrete, MultiBinary, Text, "
    "or a Dict or Tuple of them. Wrap the env, for example with TransformObservation."
)


class WrapperColumns:
    """Turns what an env takes and gives into the columns of a block.

    A batch has a row for each env of a vector env, or for each step of a single one.
    """

    def __init__(
        self,
        observation_space: AnySpace,
        action_space: AnySpace,
        info_keys: Sequence[str],
        maker: ColumnMaker | None,
        *,
        stores_observations: bool,
    ) -> None:
        if maker is not None and not callable(maker):
            raise TypeError(
                f"columns is {maker!r}, expected a function: "
                'lambda observation, info: {"cell": observation // 0.5}.'
            )
        self.observations = SpaceColumns(observation_space, "observations")
        self.actions = SpaceColumns(action_space, "actions")
        self.infos = InfoColumns(info_keys)
        self.maker = maker
        self._stores_observations = stores_observations
        self._tuples = self.observations.tuples * stores_observations + self.actions.tuples
        if left_out := self.observations.left_out | self.actions.left_out:
            parts = "; ".join(f"{path}, as {why}" for path, why in left_out.items())
            if not (self.observations.dtypes or self.actions.dtypes):
                raise TypeError(f"Nothing but rewards could be recorded: {parts}. {_FIXED_SHAPES}")
            logger.warning("These are left out of the recording: %s. %s", parts, _FIXED_SHAPES)

    def block(
        self,
        observations: dict[str, Array],
        others: dict[str, Array],
        sparse: Sparse,
        first_env: int | None,
    ) -> Block:
        """The block of one batch: of a lump's step, or without `first_env` of one env's steps."""
        size = len(others["rewards"])
        if not self._stores_observations and observations:
            rows = (
                {path: batch[n, ...] for path, batch in observations.items()} for n in range(size)
            )
            digests = np.fromiter(map(self._digest, rows), np.uint32, size)
            observations = {names.OBSERVATION_DIGEST: digests}
        as_block: Any = np.s_[:, None] if first_env is None else None
        leaves = {path: batch[as_block] for path, batch in (observations | others).items()}
        given = {}
        for path, (values, flags) in sparse.items():
            leaves[path], given[path] = values[as_block], flags[as_block]
        steps, envs = (size, 1) if first_env is None else (1, size)
        return Block(Flat(leaves, self._tuples), steps, envs, first_env or 0, None, given)

    def details(
        self, final: dict[str, Array], start: Start | None, info: dict[str, Any]
    ) -> Details:
        """What a kept episode gets beside its rows. `final` is empty if it is unknown."""
        reset = start.as_json() if start else None
        if self._stores_observations:
            leaves = {names.as_final(path): array for path, array in final.items()}
            tuples = tuple(map(names.as_final, self.observations.tuples))
            return Details(Flat(leaves, tuples) if leaves else None, info, reset)
        if final:
            info = {**info, names.FINAL_DIGEST: self._digest(final)}
        if self.observations.left_out:
            dtypes = self.observations.dtypes.items()
            covered = {path.removeprefix("observations"): dtype.str for path, dtype in dtypes}
            info = {**info, DIGEST_DTYPES: covered}
        return Details(None, info, reset)

    def _digest(self, leaves: dict[str, Array]) -> int:
        dtypes = self.observations.dtypes
        return observation_digest({p: a.astype(dtypes[p], copy=False) for p, a in leaves.items()})


def own_columns(given: Any, label: str, envs: int | None) -> dict[str, Array]:
    """Checked copies of the user's own columns: a batch for so many `envs`, or else one row."""
    if not isinstance(given, Mapping):
        raise TypeError(f"{label} gave a {type(given).__name__}, expected a dict of arrays.")
    columns = flatten(_with_vectors(given, envs), label).leaves if given else {}
    for path, array in columns.items():
        if path.partition("/")[0] in _RESERVED or path.rpartition("/")[2].startswith("_"):
            raise InputError(f"{label} has the name {path!r}, which the wrapper uses: rename it.")
        if envs is not None and array.shape[:1] != (envs,):
            raise InputError(
                f"{label}[{path!r}] has shape {array.shape}, expected ({envs}, ...): "
                "give one row for each env."
            )
        check_storable(array.dtype, array.shape[envs is not None :], f"{label}[{path!r}]")
        if path == names.ROOM:
            rooms = whole_rooms(array.ravel() if array.size == (envs or 1) else array[None])
            array = rooms.reshape(envs or ())
        columns[path] = array.copy()
    return columns


def _with_vectors(value: Any, envs: int | None) -> Any:
    """`value` with each tuple as one array, since `(x, y)` is a place and not two columns."""
    if isinstance(value, Mapping):
        return {name: _with_vectors(part, envs) for name, part in value.items()}
    if not isinstance(value, tuple):
        return value
    parts = list(map(to_array, value))
    return np.stack(parts, axis=1) if envs and parts and parts[0].ndim else parts


_PREPROCESSING = re.compile(r"<(\w*(?:Clip|Normalize|Transform)Reward\w*|\w*EpisodicLife\w*)")


def warn_of_preprocessing(env: Any) -> None:
    """Look through a single or a vector env for the wrappers that trainers commonly add."""
    base, layers = env.unwrapped, ""
    while hasattr(env, "env") and env is not base:
        ends_lives = vars(env).get("terminal_on_life_loss")
        layers += f"<{type(env).__name__}" + "<EpisodicLife" * bool(ends_lives)
        env = env.env
    if isinstance(base, SyncVectorEnv | AsyncVectorEnv):
        layers += "".join(set(base.call("__str__")))
    if found := dict.fromkeys(_PREPROCESSING.findall(layers)):
        logger.warning(
            "The env is wrapped in %s, so the recorded scores or episodes are not the game's own. "
            "For those, put recorder.RecordEnv directly around gymnasium.make(...).",
            " and ".join(found),
        )

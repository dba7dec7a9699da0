"""What `wrap` records of a step, and what it says about the env beneath it."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from recorder._base.arrays import STORABLE_KINDS, Array, cast_changes, check_is_array, to_array
from recorder._base.errors import InputError, WarnOnce, logger
from recorder._data import names
from recorder._data.codecs import DIGEST_DTYPES, observation_digest
from recorder._data.names import Flat, check_storable, flatten
from recorder._data.packing import Details
from recorder._data.places import Fault
from recorder._envs.describe import inner_layers, layers
from recorder._envs.recipe import Recipe
from recorder._envs.spaces import PLAIN_TYPES, AnySpace, SpaceColumns
from recorder._envs.start import Start
from recorder._recording.envs.infos import InfoColumns, whole_rooms
from recorder._recording.envs.plain import PlainCopies
from recorder._storage.json_values import exact_json

ColumnMaker = Callable[[Any, Any], Mapping[str, Any]]
"""The `columns` argument: from an observation and an info to more columns."""

_OURS = ("observations", "actions", "rewards", "reward_of", "infos", names.FINAL_OBSERVATION)
_RESERVED = (*_OURS, names.ACTION_DTYPES, names.OBSERVATION_DIGEST)
_FIXED_SHAPES = (
    "Only arrays of a fixed shape are stored: Box, Discrete, MultiDiscrete, MultiBinary, Text, "
    "or a Dict or Tuple of them. Wrap the env, for example with TransformObservation."
)
_PREPROCESSING = re.compile(r"(Clip|Normalize|Transform)Reward|EpisodicLife")


class WrapperColumns:
    """Turns what an env takes and gives into columns."""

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
        self.infos = InfoColumns(info_keys)
        self.maker = maker
        self.annotations: dict[str, Array] = {}
        """What `annotate` has given for the next step."""
        self.expected = {path for paths in self.infos.paths.values() for path in paths}
        """The columns that come once an info has them."""
        self._checked: set[str] = set()
        self._after_action: dict[str, bool] = {}
        """For each of the user's own columns, whether it is made of what an action led to."""
        self.stores_observations = stores_observations
        self.warn = WarnOnce()
        self.use_spaces(observation_space, action_space)

    def use_spaces(self, observation_space: AnySpace, action_space: AnySpace) -> None:
        """Expect values of these spaces from now on."""
        self.observations = SpaceColumns(observation_space, "observations")
        self.actions = SpaceColumns(action_space, "actions")
        self.plain = PlainCopies(observation_space, action_space)
        self.tuples = self.observations.tuples * self.stores_observations + self.actions.tuples
        if left_out := self.observations.left_out | self.actions.left_out:
            parts = "; ".join(f"{path}, as {why}" for path, why in left_out.items())
            if not (self.observations.dtypes or self.actions.dtypes):
                raise TypeError(f"Nothing but rewards could be recorded: {parts}. {_FIXED_SHAPES}")
            self.warn(parts, f"These are left out of the recording: {parts}. {_FIXED_SHAPES}")

    def warn_if_lost(self, recipes: Sequence[Recipe]) -> None:
        """Warn if the observations are not stored, although no replay can bring them back."""
        for recipe in () if self.stores_observations else recipes:
            if why := recipe.missing or recipe.doubt():
                self.warn(
                    "lost",
                    "With observations=False, only a replay can show these episodes, and they "
                    f"{'cannot' if recipe.missing else 'may not'} be replayed: {why}. "
                    "To watch them later, store the observations.",
                )

    def stored(self, observations: dict[str, Array], envs: int | None = None) -> dict[str, Array]:
        """What is stored of one observation, or of those of so many `envs`: it, or a checksum."""
        if self.stores_observations or not observations:
            return observations
        if envs is None:
            return {names.OBSERVATION_DIGEST: np.array(self._digest(observations), np.uint32)}
        digests = (self._digest(row_of(observations, env)) for env in range(envs))
        return {names.OBSERVATION_DIGEST: np.fromiter(digests, np.uint32, envs)}

    def annotate(self, given: Mapping[str, Any], envs: int | None) -> None:
        """Add to the annotations of the next step: a batch for so many `envs`, or else one row."""
        self.annotations |= self.own(given, "annotate", envs)

    def take_annotations(self) -> dict[str, Array]:
        """The annotations, which no later step then gets."""
        taken, self.annotations = self.annotations, {}
        return taken

    def optional(self, observation: Any, info: Any, fault: Fault) -> dict[str, Array]:
        """The columns of a single env's step from its info, from `columns` and from `annotate`."""
        row = self.infos.pick_row(info) if info else {}
        if self.maker:
            row |= self.made(observation, info, fault)
        return row | self.take_annotations() if self.annotations else row

    def made(
        self, observation: Any, info: Any, fault: Fault, envs: int | None = None
    ) -> dict[str, Array]:
        """What the user's `columns` function makes of a step, checked and copied."""
        try:
            return self.own(self.maker(observation, info), "columns", envs) if self.maker else {}
        except Exception as error:
            fault(error, "steps lack the values of `columns`", envs or 1)
            return {}

    def own(self, given: Any, label: str, envs: int | None = None) -> dict[str, Array]:
        """Checked copies of the user's own columns: a batch for so many `envs`, or else one row."""
        if type(given) is dict and envs is None and self._checked.issuperset(given):
            plain = {}
            for name, value in given.items():
                if isinstance(value, PLAIN_TYPES):
                    array = np.array(value)
                    if array.dtype.kind in STORABLE_KINDS and array.size:
                        plain[name] = to_array(array)
            if len(plain) == len(given):
                return plain
        columns = _own_columns(given, label, envs)
        self._after_action |= dict.fromkeys(columns, label == "columns")
        self._checked |= (columns.keys() & given.keys()) - {names.ROOM}
        return columns

    def details(
        self, final: dict[str, Array], start: Start | None, info: dict[str, Any]
    ) -> Details:
        """What a kept episode gets beside its rows. `final` is empty if it is unknown."""
        attributes = {
            "reset": start.as_json() if start else None,
            "after_action": exact_json(self._after_action) if self._after_action else None,
        }
        if not all(array.dtype.kind in STORABLE_KINDS and array.size for array in final.values()):
            self.warn("final", "An episode's last observation is no array, and is not stored.")
            final = {}
        if self.stores_observations:
            leaves = {names.as_final(path): array for path, array in final.items()}
            tuples = tuple(map(names.as_final, self.observations.tuples))
            return Details(Flat(leaves, tuples) if leaves else None, info, attributes)
        if final:
            info = {**info, names.FINAL_DIGEST: self._digest(final)}
        if self.observations.left_out:
            dtypes = self.observations.dtypes.items()
            covered = {path.removeprefix("observations"): dtype.str for path, dtype in dtypes}
            info = {**info, DIGEST_DTYPES: covered}
        return Details(None, info, attributes)

    def _digest(self, leaves: dict[str, Array]) -> int:
        dtypes = self.observations.dtypes
        for path, leaf in leaves.items():
            if cast_changes(leaf, dtypes[path]):
                self.warn(
                    path,
                    f"{path} has {leaf.dtype} values that its space's {dtypes[path]} cannot hold. "
                    "With observations=False, checksums and exports have them cut to that dtype: "
                    "correct the space, or store the observations.",
                )
        return observation_digest({p: a.astype(dtypes[p], copy=False) for p, a in leaves.items()})


def as_flag(value: Any, name: str, step: int) -> bool:
    """A single env's `terminated` or `truncated`. Python would take `(False, False)` for true."""
    if type(value) is bool or type(value) is np.bool_:
        return bool(value)
    flags = to_array(value)
    if flags.size != 1 or isinstance(value, Mapping):
        raise InputError(
            f"{name} is {value!r:.60} at step {step}, expected one flag. If the env has one for "
            "each agent, combine them in a wrapper beneath the recorder, with any() or all()."
        )
    return bool(flags.item())


def row_of(batches: dict[str, Array], env: int) -> dict[str, Array]:
    """One env's part of some batches."""
    return {path: batch[env, ...] for path, batch in batches.items()}


def _own_columns(given: Any, label: str, envs: int | None) -> dict[str, Array]:
    if not isinstance(given, Mapping):
        raise TypeError(f"{label} gave a {type(given).__name__}, expected a dict of arrays.")
    columns = flatten(_with_vectors(given, envs), label).leaves if given else {}
    for path, array in columns.items():
        if path.partition("/")[0] in _RESERVED or path.rpartition("/")[2].startswith("_"):
            raise InputError(f"{label} has the name {path!r}, which the wrapper uses: rename it.")
        check_is_array(array, f"{label}[{path!r}]")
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


def warn_of_lost_step(warn: WarnOnce) -> None:
    """Say what a step that ended in an error has cost."""
    warn(
        "lost step",
        "A step ended in an error, so the episodes that were running lack it. They are stored as "
        "truncated before that step, and recording goes on with the next episode of each env.",
    )


def warn_of_preprocessing(env: Any) -> None:
    """Look through a single or a vector env for the wrappers that trainers commonly add."""
    names = [type(layer).__name__ for layer in layers(env) if layer is not env.unwrapped]
    atari = (layer for layer in layers(env) if type(layer).__name__ == "AtariPreprocessing")
    names += ["EpisodicLife" for layer in atari if layer.terminal_on_life_loss]
    names += sorted(inner_layers(env))
    if found := dict.fromkeys(filter(_PREPROCESSING.search, names)):
        logger.warning(
            "The env is wrapped in %s, so the recorded scores or episodes are not the game's own. "
            "For those, put recorder.wrap directly around gymnasium.make(...).",
            " and ".join(found),
        )

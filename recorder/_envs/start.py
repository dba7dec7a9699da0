"""How an episode began, beyond its seed: the options of its reset, and the state before that.

Noting those makes an episode replayable without reseeding the env.
"""

import struct
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from recorder._base.secrets import lacks_secrets
from recorder._envs.catalog import AnyEnv
from recorder._envs.games import Game
from recorder._envs.recipe import CannotReplay
from recorder._storage.json_values import exact_json, generator_from, loads

_MAX_EMULATOR_BYTES = 2**20
_MAX_INFO_BYTES = 2**16
_EMULATOR_HEAD = struct.Struct("<24xI36s")
"""ALE's state begins with six counters, the length of the machine's state, and the ROM's hash."""


class EnvState(NamedTuple):
    """What an unseeded reset draws on."""

    generator: Mapping[str, Any] | None
    """None if the env had no generator before its reset."""
    is_legacy: bool
    """Whether the generator is a `RandomState`."""
    emulator: Any = None
    """For ale-py's env, an `ALEState`."""
    seed: int | None = None
    """The seed that the env chose for its first generator."""


_NO_GENERATOR = EnvState(None, False)


class Start(NamedTuple):
    """What a wrapper knows about the beginning of one episode."""

    seed: int | None = None
    room: int | None = None
    options: Mapping[str, Any] | None = None
    """As `note_options` gives them, and a `seed` that is too large for a summary."""
    state: EnvState | None = None
    infos: Mapping[str, Any] | None = None
    """By column, what the reset's info had for the wrapper's `info_keys`."""
    job_step: int = 0
    """The steps that the job had taken."""
    stats: Mapping[str, float] | None = None
    """What the reset's info gives the summary, such as `start.level`."""

    @property
    def lacks_generator(self) -> bool:
        """Whether the env had no generator before this unseeded reset."""
        return self.state == _NO_GENERATOR

    def at(self, job_step: int) -> "Start":
        """This start, at a step of the job."""
        return Start(*self[:5], job_step, self.stats)

    def with_reported(self, seed: int | None, room: int | None) -> "Start":
        """This start, with the seed and room of the reset's info, as far as they can be stored."""
        seed = self.seed if seed is None else seed
        is_large = seed is not None and seed >= 2**64 and seed.bit_length() <= 4096
        return self._replace(
            options={**(self.options or {}), "seed": seed} if is_large else self.options,
            seed=seed if seed is not None and 0 <= seed < 2**64 else None,
            room=room if room is not None and abs(room) < 2**63 else None,
        )

    def as_json(self) -> str | None:
        """The `reset` attribute of the episode's group, or None if the seed says all."""
        stored = dict(self.options or {})
        if infos := {p: v for p, v in (self.infos or {}).items() if v.nbytes <= _MAX_INFO_BYTES}:
            stored["infos"] = infos
        state = self.state if self.seed is None else None
        if state and state.seed is not None:
            stored["seed"] = state.seed
        elif state:
            stored["random_state" if state.is_legacy else "generator"] = state.generator
            if state.emulator is not None:
                stored["emulator"] = zlib.compress(_bytes_of(state.emulator), 1)
        return exact_json(stored) if stored else None


def note_options(options: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """A copy of the options of a reset, or why there is none."""
    if not options:
        return None
    if (text := exact_json({"options": options})) is None:
        return {"missing": "the options of its reset are not plain data"}
    noted: Mapping[str, Any] = loads(text)
    if lacks_secrets(noted):
        return {"missing": "the options of its reset had a secret, which was not stored"}
    return noted


def note_state(unwrapped: Any) -> EnvState | None:
    """The state of a single env, if its generator is one of numpy's. This draws no number."""
    has_emulator = hasattr(unwrapped, "ale") and hasattr(unwrapped, "clone_state")
    emulator = unwrapped.clone_state(include_rng=True) if has_emulator else None
    generator = getattr(unwrapped, "np_random", None)
    if isinstance(generator, np.random.Generator):
        return EnvState(generator.bit_generator.state, False, emulator)
    if isinstance(generator, np.random.RandomState):
        return EnvState(generator.get_state(legacy=False), True, emulator)
    return None


def state_before_reset(unwrapped: Any) -> EnvState | None:
    """`note_state` for an env that may never have been reset.

    Reading `np_random` would make a generator, and some envs seed themselves only if they lack one.
    """
    is_lazy = getattr(type(unwrapped), "np_random", None) is gymnasium.Env.np_random
    if is_lazy and unwrapped._np_random is None and not hasattr(unwrapped, "ale"):  # noqa: SLF001
        return _NO_GENERATOR
    return note_state(unwrapped)


def first_state(env: Any) -> EnvState | None:
    """How the generator began that the first reset of a single env has made, if that is known."""
    bits: Any = getattr(env.unwrapped.np_random, "bit_generator", None)
    seed = getattr(env.unwrapped, "_np_random_seed", None)
    if isinstance(seed, int) and 0 <= seed < 2**64:  # a seed from the system would have 128 bits
        return EnvState(None, False, seed=seed)
    seeds = getattr(bits, "seed_seq", None)
    return None if seeds is None else EnvState(type(bits)(seeds).state, False)


def has_state(reset: Mapping[str, Any]) -> bool:
    """Whether a stored `reset` stands in for a seed. Raises CannotReplay if it is incomplete."""
    if "missing" in reset:
        raise CannotReplay(reset["missing"])
    return not {"generator", "random_state", "seed"}.isdisjoint(reset)


def reset_again(env: AnyEnv, seed: int | None, reset: Mapping[str, Any]) -> Any:
    """Reset `env` as an episode's was, and return the first observation."""
    unwrapped: Any = env.unwrapped
    if has_state(reset) and "seed" not in reset:
        is_legacy = "random_state" in reset
        state = reset["random_state" if is_legacy else "generator"]
        unwrapped.np_random = generator_from(state, legacy=is_legacy)
    if "carried_over" in reset and isinstance(unwrapped, Game):
        unwrapped.carry_over(reset["carried_over"])
    if "emulator" in reset:
        _restore_emulator(unwrapped, reset["emulator"])
    return env.reset(seed=reset.get("seed", seed), options=reset.get("options"))[0]


def _restore_emulator(unwrapped: Any, packed: bytes) -> None:
    """The emulator trusts what it is given, so first compare that with a state of its own."""
    own = unwrapped.clone_state(include_rng=True)
    data = zlib.decompressobj().decompress(packed, _MAX_EMULATOR_BYTES)
    if len(data) < _EMULATOR_HEAD.size or _outline(data) != _outline(_bytes_of(own)):
        raise ValueError("the stored emulator state is not one of this game and version")
    kind: Any = type(own)
    state = kind.__new__(kind)
    state.__setstate__((data,) if isinstance(own.__getstate__(), tuple) else data)
    unwrapped.restore_state(state)


def _bytes_of(emulator: Any) -> bytes:
    """The bytes of an `ALEState`, which ale-py before 0.12 puts into a tuple."""
    state = emulator.__getstate__()
    return bytes(state[0] if isinstance(state, tuple) else state)


def _outline(data: bytes) -> tuple[int, bytes]:
    """What all states of one game share: the bytes around the machine's state, and the ROM."""
    length, rom = _EMULATOR_HEAD.unpack_from(data)
    return len(data) - length, rom

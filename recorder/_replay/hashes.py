"""Golden hashes of a fixed rollout, which show when an env changes under a library upgrade."""

import hashlib
import json
from pathlib import Path
from typing import Any

from recorder._base.errors import InputError
from recorder._data.names import flatten
from recorder._envs.catalog import EnvChoice

STEPS = 100
PARTS = ("actions", "dones", "observations", "rewards")
_MAX_FILE_BYTES = 16 * 2**20

Hashes = dict[str, str]


def rollout_hashes(env_id: str) -> Hashes:
    """The hashes of an env as the trainer makes it. ValueError if two rollouts differ."""
    choice = EnvChoice(id=env_id)
    if choice.spec().nondeterministic:
        raise InputError("it is registered as nondeterministic")
    hashes = _roll(choice)
    if hashes != _roll(choice):
        raise InputError("it is nondeterministic: two rollouts from seed 0 differ")
    return hashes


def _roll(choice: EnvChoice) -> Hashes:
    """100 random steps, with both the env and the sampler seeded 0."""
    digests = {part: hashlib.sha256() for part in PARTS}
    with choice.make() as env:
        env.action_space.seed(0)
        feed(digests["observations"], env.reset(seed=0)[0])
        for _ in range(STEPS):
            action = env.action_space.sample()
            feed(digests["actions"], action)
            observation, reward, terminated, truncated, _ = env.step(action)
            feed(digests["observations"], observation)
            feed(digests["rewards"], float(reward))
            feed(digests["dones"], [bool(terminated), bool(truncated)])
            if terminated or truncated:
                feed(digests["observations"], env.reset()[0])
    return {part: digest.hexdigest() for part, digest in digests.items()}


def feed(digest: Any, value: Any) -> None:
    """Add the dtype, shape and bytes of each array in `value`."""
    for path, array in sorted(flatten({"value": value}, "the env's value").leaves.items()):
        if array.dtype.hasobject:
            raise InputError(f"its {path} is no array")
        digest.update(f"{path} {array.dtype.str} {array.shape}".encode() + array.tobytes())


def read_hashes(path: Path) -> dict[str, Hashes]:
    """The entries of a hash file; none if it does not exist yet."""
    if not path.exists():
        return {}
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise InputError(f"it is larger than {_MAX_FILE_BYTES >> 20} MiB")
        entries = json.loads(path.read_bytes().strip() or b"{}")
        if not isinstance(entries, dict) or any(
            not isinstance(entry, dict) or set(entry) != set(PARTS) for entry in entries.values()
        ):
            raise InputError(f"expected an object of env ids, each with {', '.join(PARTS)}")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is no hash file: {error}.") from None
    return entries

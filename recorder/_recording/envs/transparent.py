"""A wrapper through which every attribute reaches the env."""

from typing import Any

_OWN_FIELDS = frozenset(
    {
        *("env", "_recording", "_game", "_waiting", "_cached_spec", "_metadata", "_reward_range"),
        *("_action_space", "_observation_space"),
        *("_single_action_space", "_single_observation_space"),
    }
)
"""Ours, and those that Gymnasium's wrappers set for themselves."""


class Transparent:
    """Reads and sets attributes on `env`, as the caller would without us."""

    env: Any

    def __getattr__(self, name: str) -> Any:
        if name in _OWN_FIELDS or name.startswith("__"):  # a copy must be one of the wrapper
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return getattr(self.env, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _OWN_FIELDS:
            object.__setattr__(self, name, value)
        else:
            setattr(self.env, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.env, name)

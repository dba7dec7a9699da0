"""Let a batched env that is no `VectorEnv`, as Isaac Lab's is not, pass for one."""

from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

_NEEDED = ("num_envs", "single_observation_space", "single_action_space")


class _Foreign(VectorEnv):
    """Forwards all that a wrapper uses."""

    def __init__(self, env: Any) -> None:
        self.env = env
        for name in _NEEDED:
            setattr(self, name, getattr(env.unwrapped, name))
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.metadata, self.render_mode = env.metadata, getattr(env, "render_mode", None)

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        return self.env.reset(seed=seed, options=options)

    def step(self, actions: Any) -> Any:
        return self.env.step(actions)

    def render(self) -> Any:
        return self.env.render()

    def close(self, **options: Any) -> None:
        self.closed = True
        self.env.close(**options)


def as_vector_env(env: Any) -> Any:
    """`env` itself or an adapter, or an error that says what to use instead."""
    if not hasattr(gymnasium.vector, "AutoresetMode"):
        raise ImportError(
            f"RecordEpisodes needs Gymnasium 1.2 or later, and this is {gymnasium.__version__}. "
            "RecordEnv, around each single env, works with it."
        )
    if isinstance(env, VectorEnv):
        return env
    if all(hasattr(getattr(env, "unwrapped", None), name) for name in _NEEDED):
        return _Foreign(env)
    raise TypeError(
        f"env is a {type(env).__name__}, expected a gymnasium.vector.VectorEnv, such as "
        "SyncVectorEnv. For a single env, or under Stable-Baselines3, use RecordEnv."
    )

"""A time limit in wall-clock seconds. Gymnasium's `TimeLimit` counts only steps."""

import time
from typing import Any

import gymnasium


class ClockLimit(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Truncates on the first step that ends `seconds` or more after the reset."""

    def __init__(self, env: gymnasium.Env[Any, Any], seconds: float) -> None:
        super().__init__(env)
        self._seconds = seconds
        self._deadline = 0.0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        result = self.env.reset(seed=seed, options=options)
        self._deadline = time.monotonic() + self._seconds
        return result

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        late = not terminated and time.monotonic() >= self._deadline
        return observation, reward, terminated, truncated or late, info

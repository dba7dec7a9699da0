"""MiniGrid with only its image as the observation, and the agent's room in the info."""

from typing import Any

import gymnasium


class GridRooms(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Knows MultiRoom, FourRooms and the room grids (KeyCorridor, BabyAI). Others are room 0."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        parts: Any = env.observation_space
        self.observation_space = parts["image"]
        grid: Any = env.unwrapped
        self._grid = grid
        self._views: dict[Any, Any] = {}
        if type(grid).__name__ == "MultiRoomEnv":
            self._draw_view, grid.gen_obs = grid.gen_obs, self._remembered_view

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._views.clear()
        observation, info = self.env.reset(seed=seed, options=options)
        return observation["image"], {**info, "room": self._room()}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation["image"], reward, terminated, truncated, {**info, "room": self._room()}

    def _remembered_view(self) -> dict[str, Any]:
        """Drawing the view is most of a step, and in MultiRoom only the agent and doors change."""
        grid = self._grid
        doors = (grid.grid.get(*room.entryDoorPos).is_open for room in grid.rooms[1:])
        state = (*grid.agent_pos, grid.agent_dir, *doors)
        if state not in self._views:
            self._views[state] = self._draw_view()["image"]
        return {"image": self._views[state].copy()}

    def _room(self) -> int:
        grid = self._grid
        x, y = map(int, grid.agent_pos)
        if hasattr(grid, "room_size") and hasattr(grid, "num_cols"):
            side = grid.room_size - 1
            return int(y // side * grid.num_cols + x // side)
        if type(grid).__name__ == "FourRoomsEnv":
            return int(2 * (y > grid.height // 2) + (x > grid.width // 2))
        for index, room in enumerate(getattr(grid, "rooms", ())):
            if 0 <= x - room.top[0] < room.size[0] and 0 <= y - room.top[1] < room.size[1]:
                return index
        return 0

"""Atari with RND's preprocessing, in which one seed decides a whole episode."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from recorder._base.arrays import Array
from recorder._base.errors import InputError, require

FRAME_SKIP = 4
STACK = 4
SIDE = 84
MAX_EPISODE_STEPS = 4500
_ROOM_BYTE = {"montezuma_revenge": 3, "pitfall": 1}


def load_game(game: str) -> Any:
    """An emulator with no randomness of its own."""
    ale_py = require("ale_py", "train")
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    ale = ale_py.ALEInterface()
    ale.setInt("random_seed", 0)
    ale.setFloat("repeat_action_probability", 0.0)
    ale.loadROM(str(require("ale_py.roms", "train").get_rom_path(game)))
    return ale


class Atari(gymnasium.Env[Array, Any]):
    """Four grey 84 x 84 frames, newest last and zeros at first. An action lasts four frames.

    On each frame the last action is repeated with probability `sticky`. There are no no-op
    starts, and a lost life ends nothing. Rewards are the game's own.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(self, game: str, *, sticky: float = 0.25) -> None:
        self._cv2 = require("cv2", "train")
        self._cv2.setNumThreads(1)
        self._ale = load_game(game)
        # In 16 of 104 games a plain reset remembers earlier play. Seeding ALE cures that by
        # reloading the ROM, in 100 ms; restoring this snapshot does it in microseconds.
        self._just_loaded = self._ale.cloneState(include_rng=True)
        self._actions = self._ale.getMinimalActionSet()
        self._sticky, self._room_byte = sticky, _ROOM_BYTE.get(game)
        self._last_action = 0
        self._screens = np.zeros((2, *self._ale.getScreenDims()), np.uint8)
        self._stack = np.zeros((STACK, SIDE, SIDE), np.uint8)
        self.observation_space = spaces.Box(0, 255, self._stack.shape, np.uint8)
        self.action_space = spaces.Discrete(len(self._actions))
        self.render_mode = "rgb_array"

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._ale.restoreState(self._just_loaded)
        self._ale.reset_game()
        self._last_action = 0
        self._stack = np.zeros_like(self._stack)
        self._ale.getScreenGrayscale(self._screens[0])
        return self._push(self._screens[0]), self._info()

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        ale, (older, newer), reward = self._ale, self._screens, 0
        if not 0 <= action < len(self._actions):
            raise InputError(f"action is {action}, expected 0 to {len(self._actions) - 1}.")
        for frame, draw in enumerate(self.np_random.random(FRAME_SKIP).tolist()):
            if draw >= self._sticky:
                self._last_action = int(action)
            # Once the game is over this does nothing, so the last screen is still read.
            reward += ale.act(self._actions[self._last_action])
            if frame == FRAME_SKIP - 2:
                ale.getScreenGrayscale(older)
        ale.getScreenGrayscale(newer)
        observation = self._push(np.maximum(older, newer, out=newer))
        return observation, float(reward), ale.game_over(with_truncation=False), False, self._info()

    def render(self) -> Any:
        return self._ale.getScreenRGB()

    def _push(self, screen: Array) -> Array:
        stack = np.empty_like(self._stack)
        stack[:-1] = self._stack[1:]
        self._cv2.resize(screen, (SIDE, SIDE), dst=stack[-1], interpolation=self._cv2.INTER_AREA)
        self._stack = stack
        return stack

    def _info(self) -> dict[str, Any]:
        return {} if self._room_byte is None else {"room": int(self._ale.getRAM()[self._room_byte])}

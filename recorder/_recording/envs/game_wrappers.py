"""The wrappers that `wrap` returns for PettingZoo's envs. Only this module imports that package."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from pettingzoo.utils.wrappers import BaseParallelWrapper, BaseWrapper

from recorder._data.names import AGENT_SCORE, AGENT_WIN
from recorder._envs.games import Game, ParallelGame, TurnGame, by_key, kind_of_game
from recorder._envs.start import Start
from recorder._envs.watching import Watched
from recorder._recording.buffers.row_types import Row
from recorder._recording.envs.outcomes import Found
from recorder._recording.envs.recording import EnvOptions
from recorder._recording.envs.single import SingleRecording
from recorder._recording.envs.transparent import Transparent
from recorder._recording.envs.wrappers import Wrapped


def wrapped(env: Any, options: EnvOptions) -> Any:
    """A recorded env of the same kind."""
    return (WrappedAECEnv if kind_of_game(env) == "AECEnv" else WrappedParallelEnv)(env, options)


def unrecorded(env: Any) -> Any:
    """What `wrap` makes of an env in a replay."""
    return (_WatchedAECEnv if kind_of_game(env) == "AECEnv" else _WatchedParallelEnv)(env)


class _WatchedAECEnv(Watched, Transparent, BaseWrapper):  # type: ignore[misc]
    pass


class _WatchedParallelEnv(Watched, Transparent, BaseParallelWrapper):  # type: ignore[misc]
    pass


class GameRecording(SingleRecording):
    """Adds who has won, and the last infos of the agents that left before the end."""

    _latest: dict[Any, Any]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_latest": {}}

    def before_reset(self, env: Any, arguments: Mapping[str, Any]) -> Start | None:
        start = super().before_reset(env, arguments)
        if start and (carried := env.carried_over()):
            return start._replace(options={**(start.options or {}), "carried_over": carried})
        return start

    def after_game_step(self, taken: Row | None, game: Game, translate: Callable[[], Any]) -> None:
        """`after_step`, with what `translate` gives."""
        result = None if taken is None else translate()
        self._latest = game.latest
        self.after_step(taken, result)

    def _stats(self, last_info: Any, *, cut_short: bool) -> Iterator[Found]:
        yield from super()._stats(by_key(self._latest), cut_short=cut_short)
        scores = {n: x for n, x in self._terms.totals.items() if n.startswith(AGENT_SCORE)}
        if len(scores) > 1 and not cut_short and all(x == x for x in scores.values()):
            low, high = min(scores.values()), max(scores.values())
            for name, score in scores.items():
                yield AGENT_WIN + name.removeprefix(AGENT_SCORE), 0, float(low < score == high)


class _WrappedGame(Wrapped):
    """What both kinds have in common. The recording sees the game through a `Game`."""

    _recording: GameRecording

    def _before_reset(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = dict(zip(("seed", "options"), args, strict=False), **kwargs)
        return self._recording.guarded(self._recording.before_reset, self._game, given)

    def _after_reset(self, before: Any, result: Any) -> None:
        self._recording.after_reset(self._game, before, self._game.of_reset(result))

    def __str__(self) -> str:
        return str(self.env)


class WrappedParallelEnv(_WrappedGame, BaseParallelWrapper):  # type: ignore[misc]
    """A parallel PettingZoo env that `wrap` records."""

    def __init__(self, env: Any, options: EnvOptions) -> None:
        self.env, self._game = env, ParallelGame(env)
        self._adopt(GameRecording(self._game, options))

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        """Reset the env. A game that this cuts short is recorded as such."""
        before = self._before_reset(args, kwargs)
        result = self.env.reset(*args, **kwargs)
        if before:
            self._recording.guarded(self._after_reset, before, result)
        return result

    def step(self, actions: Any, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        """Step the env, and record the transition of all agents."""
        recording, game = self._recording, self._game
        taken = recording.guarded(lambda: recording.before_step(game.of_actions(actions)))
        result = self._step_env(taken, actions, args, kwargs)
        recording.guarded(recording.after_game_step, taken, game, lambda: game.of_step(result))
        return result


class WrappedAECEnv(_WrappedGame, BaseWrapper):  # type: ignore[misc]
    """A turn-based PettingZoo env that `wrap` records.

    A turn is recorded once the caller has asked for the next agent's observation, since making
    another one would cost time, and might draw a random number.
    """

    def __init__(self, env: Any, options: EnvOptions) -> None:
        self.env, self._game = env, TurnGame(env)
        self._waiting: Callable[[Any], None] | None = None
        """Records the last reset or turn, given the observation that it has led to."""
        self._adopt(GameRecording(self._game, options))

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_waiting": None}

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        """Reset the env. A game that this cuts short is recorded as such."""
        self._recording.guarded(self._catch_up)
        self._waiting, before = None, self._before_reset(args, kwargs)
        result = self.env.reset(*args, **kwargs)
        self._waiting = functools.partial(self._after_reset, before) if before else None
        return result

    def step(self, action: Any, *args: Any, **kwargs: Any) -> Any:
        """Step the env, and record the turn."""
        recording = self._recording
        is_move, taken = recording.guarded(self._before_step, action) or (True, None)
        result = self._step_env(taken, action, args, kwargs)
        recording.guarded(self._after_step, is_move, taken)
        return result

    def observe(self, agent: Any) -> Any:
        """What an agent sees."""
        observation = self.env.observe(agent)
        if self._waiting and agent == self.env.agent_selection:
            self._recording.guarded(self._see, observation)
        return observation

    def last(self, observe: bool = True) -> Any:
        """The observation, reward, flags and info of the selected agent."""
        result = self.env.last(observe)
        if self._waiting and observe:
            self._recording.guarded(self._see, result[0])
        return result

    def agent_iter(self, *args: Any, **kwargs: Any) -> Any:
        """The env's own iterator."""
        return self.env.agent_iter(*args, **kwargs)

    def annotate(self, **columns: Any) -> None:
        """Add values, such as the learner's estimates, to the row of the next turn."""
        self._recording.guarded(self._catch_up)
        super().annotate(**columns)

    def close(self, *args: Any, **kwargs: Any) -> Any:
        """Judge the running game, and close the env."""
        try:
            self._recording.guarded(self._catch_up)
        finally:
            self._waiting, result = None, super().close(*args, **kwargs)
        return result

    def _before_step(self, action: Any) -> tuple[bool, Row | None]:
        """Whether this step is a move, and our copy of its action if it is recorded."""
        game, recording = self._game, self._recording
        if not game.is_move_next():
            return False, None
        self._catch_up()
        if (taken := recording.before_step(game.of_action(action))) is not None:
            recording.annotate({"agent": np.str_(game.name_of(self.env.agent_selection))})
        return True, taken

    def _after_step(self, is_move: bool, taken: Row | None) -> None:
        game, recording = self._game, self._recording
        if is_move and taken is None:
            recording.after_step(None, None)
        elif is_move:
            self._waiting = lambda observation: recording.after_game_step(
                taken, game, lambda: game.of_step(observation)
            )
        if self._waiting:
            game.note_step(is_move=is_move)
            if game.is_over():
                self._catch_up()

    def _catch_up(self) -> None:
        """Record what waits for an observation that the caller has not asked for."""
        if self._waiting and (self._game.is_move_next() or self._game.is_over()):
            self._see(self._game.observe_unasked())

    def _see(self, observation: Any) -> None:
        if self._waiting and (self._game.is_move_next() or self._game.is_over()):
            record, self._waiting = self._waiting, None
            record(observation)

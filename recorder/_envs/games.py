"""A PettingZoo env, seen as one Gymnasium env in which a whole game is an episode.

A replay steps such a view. While recording, the user steps the env, and the view only translates.
"""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from recorder._base.errors import InputError
from recorder._envs.rewards import part_name
from recorder._envs.spaces import ARRAY_SPACES, AnySpace, is_text

Step = tuple[Any, dict[Any, Any], bool, bool, dict[Any, Any]]
_FLAG = spaces.Box(0, 1, (), np.bool_)  # type: ignore[arg-type]
_GENERATORS = (np.random.Generator, np.random.RandomState)


def kind_of_game(env: Any) -> str | None:
    """For a PettingZoo env "ParallelEnv" or "AECEnv", without importing that package."""
    names = {cls.__name__ for cls in type(env).__mro__ if cls.__module__ == "pettingzoo.utils.env"}
    return next((name for name in ("ParallelEnv", "AECEnv") if name in names), None)


def game_layers(env: Any) -> Iterator[Any]:
    """A PettingZoo env, and all that it wraps or converts, from the outside in."""
    while kind_of_game(env):
        yield env
        env = vars(env).get("aec_env", vars(env).get("env"))


def view_of(env: Any) -> "Game":
    """The view that suits a PettingZoo env."""
    return ParallelGame(env) if kind_of_game(env) == "ParallelEnv" else TurnGame(env)


class Game(gymnasium.Env[Any, Any]):
    """What parallel and turn-based games have in common. Their rewards are dicts."""

    def __init__(self, game: Any) -> None:
        if not hasattr(game, "possible_agents"):
            raise TypeError(
                f"env is a {type(game).__name__} without possible_agents, so its columns are "
                "unknown. Give it a list of all agents that may ever join."
            )
        self.game, self.metadata = game, getattr(game, "metadata", {})
        self.latest: dict[Any, Any] = {}
        """The last info of each agent that has taken part in the running game."""
        self._cast: list[tuple[Any, AnySpace, AnySpace]] = []
        self._names: dict[Any, str] = {}
        self._blanks: dict[str, dict[str, Any]] = {}
        self._learn_spaces()

    def __getstate__(self) -> dict[str, Any]:
        """An info may hold what cannot be copied."""
        return vars(self) | {"latest": {}}

    @property
    def render_mode(self) -> Any:
        """That of the game."""
        return getattr(self.game.unwrapped, "render_mode", None)

    @render_mode.setter
    def render_mode(self, mode: Any) -> None:
        self.game.unwrapped.render_mode = mode

    @property
    def np_random(self) -> Any:
        """The game's generator. Any will do for a game that has none, as chess."""
        return self._generator() or np.random.default_rng(0)

    @np_random.setter
    def np_random(self, generator: Any) -> None:
        own = self._generator()
        if isinstance(own, np.random.RandomState) and isinstance(generator, type(own)):
            own.set_state(generator.get_state())
        elif isinstance(own, np.random.Generator) and isinstance(generator, type(own)):
            own.bit_generator.state = generator.bit_generator.state  # its pieces share it
        else:
            self.game.unwrapped.np_random = generator

    def render(self) -> Any:
        """What the game renders."""
        return self.game.render()

    def close(self) -> None:
        """Close the game."""
        self.game.close()

    def carried_over(self) -> int | None:
        """What a reset leaves as it is: in Knights Archers Zombies, the time since a spawn."""
        timer = getattr(self.game.unwrapped, "zombie_spawn_interval", None)
        return getattr(timer, "_current_step", None)

    def carry_over(self, value: int) -> None:
        """Undo `carried_over`."""
        if self.carried_over() is not None:
            self.game.unwrapped.zombie_spawn_interval._current_step = int(value)  # noqa: SLF001

    def name_of(self, agent: Any) -> str:
        """An agent's name in columns and stats."""
        if agent not in self._names:
            raise InputError(f"The agent {agent!r} is not among the env's possible_agents.")
        return self._names[agent]

    def _generator(self) -> Any:
        base = self.game.unwrapped
        for holder in (base, getattr(base, "env", None)):
            for name in ("np_random", "randomizer"):
                if isinstance(found := getattr(holder, name, None), _GENERATORS):
                    return found
        return None

    def _learn_spaces(self) -> None:
        game = self.game
        cast = [(a, game.observation_space(a), game.action_space(a)) for a in game.possible_agents]
        if cast == self._cast:
            return
        names = {agent: part_name(agent) for agent, _, _ in cast}
        if len({*names.values(), *(f"_{name}" for name in names.values())}) < 2 * len(cast):
            raise InputError(f"The agents {[*names]!r:.100} lack distinct names: rename them.")
        self._names, self._blanks, self._cast = names, {}, cast
        self.observation_space = self._joint("observations", {a: space for a, space, _ in cast})
        self.action_space = self._joint("actions", {a: space for a, _, space in cast})

    def _joint(self, role: str, own: dict[Any, AnySpace]) -> AnySpace:
        """The space that has each agent's values, with a mask for each."""
        parts: dict[str, AnySpace] = {}
        blanks = self._blanks[role] = dict[str, Any]()
        for agent, name in self._names.items():
            parts |= {name: own[agent], f"_{name}": _FLAG}
            blanks |= {name: _blank(own[agent]), f"_{name}": np.False_}
        return spaces.Dict(list(parts.items()))

    def _joined(self, role: str, values: Mapping[Any, Any]) -> dict[str, Any]:
        """A value of the joint space. Agents that are absent have zeros."""
        joined = dict(self._blanks[role])
        for agent, value in values.items():
            if value is not None and (name := self._names.get(agent)):
                joined[name], joined[f"_{name}"] = value, np.True_
        return joined

    def _begin(self, infos: Any) -> dict[Any, Any]:
        self._learn_spaces()
        self.latest = {}
        return by_key(infos)

    def _step(self, observation: Any, rewards: Any, ends: Any, infos: Any) -> Step:
        """`ends` has the terminations and truncations of a game that is over, else None."""
        self.latest = self.latest | {agent: copy.copy(info) for agent, info in infos.items()}
        for agent in rewards:
            self.name_of(agent)
        if ends is None:
            return observation, dict(rewards), False, False, by_key(infos)
        terminations, truncations = ends
        truncated = [agent for agent, flag in truncations.items() if flag]
        is_terminated = all(terminations.get(agent) for agent in truncated)
        return observation, dict(rewards), is_terminated, bool(truncated), by_key(infos)

    def _is_over(self, terminations: Any, truncations: Any) -> bool:
        return all(terminations.get(a) or truncations.get(a) for a in self.game.agents)


class ParallelGame(Game):
    """A row has the observation and the action of each agent."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """Reset the game."""
        return self.of_reset(self.game.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        """Step the game with the actions of a row."""
        given = {agent: action[n] for agent, n in self._names.items() if action[f"_{n}"]}
        return self.of_step(self.game.step(given))

    def of_reset(self, result: Any) -> tuple[Any, dict[Any, Any]]:
        """What the game's reset has returned, in Gymnasium's form."""
        observations, infos = result
        info = self._begin(infos or {})
        return self._joined("observations", observations), info

    def of_actions(self, actions: Mapping[Any, Any]) -> Any:
        """The agents' actions as one."""
        return self._joined("actions", actions)

    def of_step(self, result: Any) -> Step:
        """What the game's step has returned, in Gymnasium's form."""
        observations, rewards, *ends, infos = result
        observation = self._joined("observations", observations)
        return self._step(observation, rewards, ends if self._is_over(*ends) else None, infos or {})


class TurnGame(Game):
    """A row is one turn. The steps that only remove a dead agent belong to the turn before.

    Where all agents have the same space, a row has just the value of the one that moves.
    """

    def __init__(self, game: Any) -> None:
        self._rewards: dict[Any, Any] = {}
        self._infos: dict[Any, Any] = {}
        """Those that the agents have been shown since the last move."""
        super().__init__(game)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_infos": {}}

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """Reset the game."""
        self.game.reset(seed=seed, options=options)
        self._remove_the_dead()
        return self.of_reset(self.game.last()[0])

    def step(self, action: Any) -> Any:
        """Make the move of a row."""
        if "actions" in self._blanks:
            action = action[self.name_of(self.game.agent_selection)]
        self.game.step(action)
        self.note_step(is_move=True)
        self._remove_the_dead()
        return self.of_step(self.game.last()[0] if self.game.agents else None)

    def is_over(self) -> bool:
        """Whether all agents are done, though some may not have been removed yet."""
        return self._is_over(self.game.terminations, self.game.truncations)

    def is_move_next(self) -> bool:
        """Whether the next step is a move, and not the removal of a dead agent."""
        game = self.game
        if not game.agents:
            return False
        return not (game.terminations[agent := game.agent_selection] or game.truncations[agent])

    def note_step(self, *, is_move: bool) -> None:
        """Take in the rewards of the step that the game has just made."""
        game = self.game
        if is_move:
            self._rewards, self._infos = {}, {}
        for agent, reward in game.rewards.items():
            self._rewards[agent] = self._rewards.get(agent, 0.0) + np.asarray(reward, float)
        for agent in game.agents if self.is_over() else [game.agent_selection]:
            self._infos[agent] = copy.copy(game.infos.get(agent))

    def observe_unasked(self) -> Any:
        """The observation of the selected agent. The game's generator stays as it is."""
        if not self.game.agents:
            return None
        generator = copy.deepcopy(self._generator())
        observation = self.game.observe(self.game.agent_selection)
        if generator is not None:
            self.np_random = generator
        return observation

    def of_reset(self, observation: Any) -> tuple[Any, dict[Any, Any]]:
        """The first observation and the infos, in Gymnasium's form."""
        info = self._begin(self.game.infos)
        return self._of_selected("observations", observation), info

    def of_action(self, action: Any) -> Any:
        """The action of the selected agent, as a row has it."""
        return self._of_selected("actions", action)

    def of_step(self, observation: Any) -> Step:
        """The last turn in Gymnasium's form, given the observation of the selected agent."""
        ends = (self.game.terminations, self.game.truncations) if self.is_over() else None
        if observation is None and "observations" not in self._blanks:
            observation = _blank(self.observation_space)
        observation = self._of_selected("observations", observation)
        return self._step(observation, self._rewards, ends, self._infos)

    def _joint(self, role: str, own: dict[Any, AnySpace]) -> AnySpace:
        first, *others = own.values()
        return first if all(first == other for other in others) else super()._joint(role, own)

    def _of_selected(self, role: str, value: Any) -> Any:
        is_joint = role in self._blanks
        return self._joined(role, {self.game.agent_selection: value}) if is_joint else value

    def _remove_the_dead(self) -> None:
        while not (self.is_over() or self.is_move_next()):
            self.game.last()
            self.game.step(None)
            self.note_step(is_move=False)


def by_key(infos: Mapping[Any, Any]) -> dict[Any, Any]:
    """The agents' infos by key and then by agent, so that a key means what it does in any env.

    >>> by_key({"red": {"lives": 2}, "blue": {"lives": 0}})
    {'lives': {'red': 2, 'blue': 0}}
    """
    turned: dict[Any, Any] = {}
    for agent, info in infos.items():
        for key, value in info.items() if isinstance(info, Mapping) else ():
            turned.setdefault(key, {})[str(agent).replace("/", ".")] = value
    return turned


def _blank(space: AnySpace) -> Any:
    """What stands in a row for an agent that is absent."""
    if isinstance(space, spaces.Dict):
        return {key: _blank(part) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_blank, space.spaces))
    if isinstance(space, ARRAY_SPACES):
        return np.zeros(space.shape or (), space.dtype)
    return "" if is_text(space) else None

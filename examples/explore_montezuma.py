"""Explore Montezuma's Revenge, and record the way into every room that is found.

This is search, not a trained policy. As in Go-Explore, it returns to a rarely visited cell by
restoring the emulator, and then acts at random. Each rank searches on its own.

    mpirun -n 2 python examples/explore_montezuma.py runs/explore
    recorder show runs/explore
"""

import argparse
from collections import Counter, namedtuple

import ale_py
import gymnasium
import numpy as np
from mpi4py import MPI

from recorder import EpisodeEnd, Recorder

ROOM, X, Y, DYING, INVENTORY = 3, 42, 43, 55, 65  # bytes of the game's RAM
BURST, REPEAT, NOOP, GAME_SEED = 60, 0.9, 0, 0
Route = namedtuple("Route", "actions score state")  # the best known way to a cell


def cell_of(ram):
    return ram[ROOM], ram[X] // 16, ram[Y] // 16, ram[INVENTORY]


def search(game, random, steps):
    """Yield the actions that first reach each room, and at last those of the best score."""
    ram, info = game.reset(seed=GAME_SEED)
    lives, rooms, visits = info["lives"], {ram[ROOM]}, Counter()
    routes = {cell_of(ram): Route(b"", 0.0, game.clone_state())}
    while steps > 0:
        cells = list(routes)
        weights = np.array([1 / (1 + visits[cell]) for cell in cells])
        start = cells[random.choice(len(cells), p=weights / weights.sum())]
        actions, score, state = routes[start]
        game.restore_state(state)
        visits[start] += 1
        action = random.integers(game.action_space.n)
        for _ in range(BURST):
            if random.random() > REPEAT:
                action = random.integers(game.action_space.n)
            ram, reward, is_over, _, info = game.step(action)
            actions, score, steps = actions + bytes([action]), score + reward, steps - 1
            if is_over or info["lives"] < lives or ram[DYING]:
                break
            cell = cell_of(ram)
            visits[cell] += 1
            known = routes.get(cell)
            if known is None or (score, -len(actions)) > (known.score, -len(known.actions)):
                routes[cell] = Route(actions, score, game.clone_state())
            if ram[ROOM] not in rooms:
                rooms.add(ram[ROOM])
                yield actions
    yield max(routes.values(), key=lambda route: (route.score, len(route.actions))).actions


def record(env, recorder, actions):
    """Play `actions` from a reset, as one whole episode. A last step shows where they led."""
    ram, _ = env.reset(seed=GAME_SEED)
    rows = []
    for action in [*actions, NOOP]:
        following, reward, terminated, _, _ = env.step(action)
        rows.append((ram, action, reward, ram[ROOM]))
        ram = following
    names = ("observations", "actions", "rewards", "room")
    columns = {
        name: np.array([column])
        for name, column in zip(names, zip(*rows, strict=True), strict=True)
    }
    ending = {"terminated": terminated, "truncated": not terminated}
    end = EpisodeEnd(env=0, seed=GAME_SEED, final_observation=ram, **ending)
    recorder.record(columns, layout="env_major", ends=[end])


def make_game():
    """Without sticky actions, the same actions always take the same way."""
    return gymnasium.make("ALE/MontezumaRevenge-v5", obs_type="ram", repeat_action_probability=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", nargs="?", default="runs/explore")
    parser.add_argument("--steps", type=int, default=250_000, help="of search, on each rank")
    parser.add_argument("--seed", type=int, default=0)
    flags, rank = parser.parse_args(), MPI.COMM_WORLD.rank
    gymnasium.register_envs(ale_py)
    env, random = make_game(), np.random.default_rng([flags.seed, rank])
    with Recorder(flags.out, 1, env=env, keep=lambda summary: "discovery") as recorder:
        for actions in search(make_game().unwrapped, random, flags.steps):
            record(env, recorder, actions)
        print(f"Rank {rank} recorded {recorder.kept_episodes} episodes in {flags.out}.")

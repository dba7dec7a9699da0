"""A dropped episode is exported under the id of its own env, or under none."""

import gymnasium
import pytest

from launching import launch
from recorder import wrap
from recorder._formats.monitor import logs_of
from recorder._storage.rewrite import Cut
from recorder._storage.run_index import open_index
from recorder._storage.writer import RankWriter

LENGTHS = {"CartPole-v1": 3, "Acrobot-v1": 4, "MountainCar-v0": 5}
CART, ARM, CAR = LENGTHS


def play(folder, name, kept, *, closes=True):
    """One episode for each letter of `kept`. A "k" is kept."""
    letters = iter(kept)
    env = gymnasium.make(name, max_episode_steps=LENGTHS[name])
    env = wrap(env, folder, keep=lambda summary: next(letters) == "k", resume=True)
    for _ in kept:
        env.reset(seed=0)
        while not env.step(0)[3]:
            pass
    if closes:
        env.close()
    return env


def named(folder):
    """A letter for each episode: "n" if it is named, and rightly so, and "?" if it is not."""
    run = open_index(folder)
    logs = logs_of(run, 0, run.table.whole.nonzero()[0])
    episodes = sorted((*e[:2], log.env_info["env_id"]) for log in logs for e in log.episodes)
    assert all(name is None or LENGTHS[name] == length for _, length, name in episodes)
    return "".join("n" if name else "?" for *_, name in episodes)


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([(CART, "--"), (ARM, "-k-")], "???nn"),
        ([(CART, "-k"), (ARM, "--"), (CART, "k-")], "nn??nn"),
        ([(CART, "k"), (ARM, "-"), (CAR, "-")], "n??"),
        ([(CART, "-k-"), (CART, "--")], "nnnnn"),
    ],
)
@pytest.mark.parametrize("is_one_launch", [False, True])
def test_the_env_may_change_between_wraps_or_launches(tmp_path, parts, expected, is_one_launch):
    for part in parts:
        play(tmp_path, *part) if is_one_launch else launch(lambda p=part: not play(tmp_path, *p))
    assert named(tmp_path) == expected


def test_after_the_kept_episodes_of_an_env_are_given_up(tmp_path):
    for part in (CART, "-k"), (ARM, "k-"), (CART, "k-"):
        play(tmp_path, *part)
    writer = RankWriter(tmp_path, open_index(tmp_path).first_header, resume=True)
    writer.rewrite(Cut([1]))
    writer.close()
    assert named(tmp_path) == "nn??nn"


def test_after_a_kill_that_follows_the_change(tmp_path):
    def work():
        first = play(tmp_path, CART, "k", closes=False)
        holder = play(tmp_path, CAR, "k", closes=False)
        first.close()
        return not (holder and play(tmp_path, ARM, "--", closes=False))

    launch(work)
    assert named(tmp_path) == "nn??"

import re
import runpy
from types import SimpleNamespace

import gymnasium
import pytest
from minigrid.wrappers import ImgObsWrapper

from recorder import Recorder, open_run, wrap
from support import ROOT, ROUTE, train

pytestmark = pytest.mark.slow


def test_the_search_records_whole_episodes_that_replay_and_restore(tmp_path, cli):
    train(tmp_path, "--steps", 1500, ranks=2, program=[ROOT / "examples" / "explore_montezuma.py"])
    run = open_run(tmp_path)
    assert len({episode["actions"].tobytes() for episode in run}) == 2
    assert cli("replay", tmp_path).out == "2 of 2 episodes replayed exactly.\n"
    env, ram = run[1].restore(len(run[1]) - 1)
    assert (
        env.unwrapped.ale.getRAM().tolist() == ram.tolist() == run[1]["observations"][-1].tolist()
    )


def test_the_search_records_the_way_into_a_new_room(tmp_path):
    """Chance takes tens of thousands of steps to leave the first room, so it is given the route."""
    example = runpy.run_path(str(ROOT / "examples" / "explore_montezuma.py"))
    example["search"].__globals__["BURST"] = len(ROUTE)
    route = iter([0, *ROUTE])
    guided = SimpleNamespace(
        choice=lambda n, p: 0, random=lambda: 1, integers=lambda n: next(route)
    )
    env = example["make_game"]()
    with Recorder(tmp_path, 1, env=env) as recorder:
        example["record"](env, recorder, next(example["search"](env.unwrapped, guided, 1)))
    run = open_run(tmp_path)
    first = run.first_in_room(0)
    assert (first.id, first.score) == ("0:0", 400)
    rooms = [run[0].restore(first.room_steps[0] - back)[1][3] for back in (1, 0)]
    assert rooms == [1, 0]


def test_the_clone_learns_from_a_solver(tmp_path):
    """The teacher walks straight on and turns right at walls, which solves an empty grid."""
    env = ImgObsWrapper(gymnasium.make("MiniGrid-Empty-6x6-v0", max_steps=12))
    with wrap(env, tmp_path, on_error="raise") as env:
        env.reset(seed=0)
        for action in (2, 2, 2, 1, 2, 2, 2):
            env.step(action)
    flags = ["--epochs", 150, "--mazes", 10]
    said = train(tmp_path, *flags, program=[ROOT / "examples" / "clone_best.py"]).stdout
    before, after = map(int, re.findall(r"solves (\d+)%", said))
    assert before <= 10
    assert after >= 90

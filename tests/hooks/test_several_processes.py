"""`wrap` in several processes: one filter, one clock and one size, through kills."""

import os
import signal
import sys

import gymnasium
import pytest

from recorder import Best, FirstVisit, open_run, wrap
from recorder._recording import sharing
from recorder._storage.rank_file import RankFile
from scripted import Scripted, cell_of, checked, in_processes, length_of, numbers, play, score_of
from support import ROOT, Toy, job_command, python, run

pytestmark = pytest.mark.slow

TRACKING = {"columns": lambda observation, info: {"cell": info["cell"]}, "track": ["cell"]}


def assert_has_the_best_and_the_first_visitors(found, played):
    kept = {int(episode.summary.stats["final.number"]) for episode in found}
    assert sorted(numbers(found)) == sorted(played)
    assert sorted(map(score_of, kept))[-10:] == sorted(map(score_of, played))[-10:]
    cells = [{cell_of(number, t + 1) for t in range(length_of(number))} for number in played]
    visits = found.visits("cell")
    assert None not in visits["id"]
    counts = {cell: sum(cell in each for each in cells) for cell in set().union(*cells)}
    assert dict(zip(visits["value"], visits["episodes"], strict=True)) == counts


def test_workers_share_the_filter_and_the_clock_and_lose_nothing_to_a_kill(tmp_path, monkeypatch):
    monkeypatch.setattr(sharing, "MAX_PAUSE_SECONDS", 0)
    played = [1000 * index + n for n in range(60) for index in range(4)]

    def work(index, barrier):
        env = wrap(
            Scripted(1000 * index), tmp_path / "four", keep=[Best(10), FirstVisit()], **TRACKING
        )
        for turn in range(len(played)):
            play(env, turn % 4 == index)
            barrier.wait()
        os.kill(os.getpid(), signal.SIGKILL)

    assert in_processes(work, 4) == [-9] * 4
    with wrap(Scripted(), tmp_path / "one", keep=[Best(10), FirstVisit()], **TRACKING) as env:
        for number in played:
            env.unwrapped.number = number - 1
            play(env, 1)
    four, one = checked(tmp_path / "four"), checked(tmp_path / "one")
    assert_has_the_best_and_the_first_visitors(four, played)
    facts = [
        sorted((s.job_step, s.score, s.reason) for s in each.summaries) for each in (four, one)
    ]
    assert facts[0] == facts[1]

    with wrap(
        Scripted(0), tmp_path / "four", keep=[Best(10), FirstVisit()], resume=True, **TRACKING
    ) as env:
        play(env, 1)
    last = max(checked(tmp_path / "four").summaries, key=lambda summary: summary.job_step)
    assert (last.job_step, last.rank, last.id) == (one.summaries[-1].job_step + 2, 0, None)


def test_processes_that_start_at_once_or_die_while_they_claim_leave_a_sound_run(tmp_path):
    def work(index, barrier):
        def die(event, arguments):
            if event == deaths[index][0] and deaths[index][1] in str(arguments[0]):
                os.kill(os.getpid(), signal.SIGKILL)

        env = wrap(Scripted(1000 * index), tmp_path, on_error="raise", resume=launches > 1)
        if index < len(deaths):
            sys.addaudithook(die)
        barrier.wait()
        play(env, 3)
        os.kill(os.getpid(), signal.SIGKILL)

    deaths = [("open", ".journal"), ("open", ".new"), ("os.rename", ".new")]
    for launches in (1, 2):
        assert in_processes(work, 6) == [-9] * 6
        played = [1000 * index + n for index in (3, 4, 5) for n in range(3)]
        assert set(played) <= set(found := numbers(checked(tmp_path)))
        assert all(found.count(number) == launches for number in played)
    assert len(list(tmp_path.glob("*.hdf5"))) <= 6


def test_async_workers_and_mpi_ranks_make_one_run(tmp_path, cli):
    script = tmp_path / "job.py"
    script.write_text("""
import sys, gymnasium, numpy, recorder
from mpi4py import MPI
make = lambda: recorder.wrap(gymnasium.make("Acrobot-v1", max_episode_steps=10), sys.argv[1])
envs = gymnasium.vector.AsyncVectorEnv([make] * 2, context="fork")
envs.reset(seed=2 * MPI.COMM_WORLD.rank)
MPI.COMM_WORLD.barrier()
for _ in range(110):
    envs.step(numpy.ones(2, int))
envs.close()
""")
    result = run(job_command(tmp_path / "run", ranks=2, program=[script]), timeout=120, cwd=ROOT)
    assert (result.returncode, result.stderr) == (0, "")
    found = open_run(tmp_path / "run")
    assert (found.num_envs, [s.score for s in found.summaries]) == (4, [-10] * 40)
    assert len(found) < 40
    assert 200 <= max(s.job_step for s in found.summaries) <= 400
    with wrap(
        gymnasium.make("Acrobot-v1", max_episode_steps=10), tmp_path / "run", resume=True
    ) as env:
        env.reset()
        env.step(0)
    assert max(s.job_step for s in open_run(tmp_path / "run").summaries) == 401
    cli("replay", tmp_path / "run")


def test_a_wrapper_that_no_replay_can_import_gets_one_warning_at_the_start(tmp_path):
    code = """
import sys, gymnasium, recorder
class Mine(gymnasium.Wrapper): ...
envs = [recorder.wrap(Mine(gymnasium.make("CartPole-v1")), sys.argv[1]) for _ in range(3)]
for env in envs:
    env.reset()
"""
    said = run([sys.executable, "-c", code, tmp_path]).stderr
    assert said.count("Mine is defined in the training script") == 1


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_class_of_the_script_in_a_worker_gets_the_warning_and_a_clear_error(
    tmp_path, cli, context
):
    (tmp_path / "job.py").write_text("""
import sys, gymnasium, recorder
class Mine(gymnasium.Wrapper): ...
def make():
    return globals()["Mine"](gymnasium.make("CartPole-v1"))
if __name__ == "__main__":
    envs = gymnasium.vector.AsyncVectorEnv(
        [lambda: sys.modules["__main__"].make()] * 2, context=sys.argv[2]
    )
    envs = recorder.wrap(envs, sys.argv[1])
    envs.reset(seed=0), envs.step([0, 0]), envs.close()
""")
    said = run([sys.executable, tmp_path / "job.py", tmp_path / "run", context]).stderr
    assert said.count("Mine is defined in the training script") == 1
    refusal = cli("replay", tmp_path / "run", "--allow-import", status=2).err
    assert "Mine was defined in the training script" in refusal


def test_a_process_that_joins_while_others_step_does_not_put_the_clock_ahead(tmp_path, monkeypatch):
    """Two other writers take a step each time that a file has been read."""
    monkeypatch.setattr(sharing, "MAX_PAUSE_SECONDS", 0)
    makers = [lambda: wrap(Toy(1), tmp_path)]
    others = [gymnasium.vector.AsyncVectorEnv(makers, context="fork") for _ in range(2)]
    steps, read = [], RankFile.read

    def step_others():
        for worker in others:
            worker.reset()
            steps.append(worker.step([0]))

    def read_slowly(path):
        file = read(path)
        with monkeypatch.context() as patch:
            patch.setattr(RankFile, "read", read)
            step_others()
        return file

    step_others(), step_others()
    with wrap(Toy(1), tmp_path) as late:
        with monkeypatch.context() as patch:
            patch.setattr(RankFile, "read", read_slowly)
            late.reset()
        steps.append(late.step(0))
    for worker in others:
        worker.close()
    assert max(open_run(tmp_path).table()["job_step"]) == len(steps)


def test_a_daemon_thread_does_not_reopen_the_file_while_python_exits(tmp_path):
    code = """
import atexit, itertools, os, sys, threading, time
resets = itertools.count()

@atexit.register  # before the recorder's own, so it runs after that
def look():
    start = next(resets)
    while next(resets) < start + 100:
        time.sleep(0.005)
    print(*sorted(os.listdir(sys.argv[1])))

import recorder, support
env, has_begun = recorder.wrap(support.Toy(1), sys.argv[1]), threading.Event()

def act():
    while True:
        env.reset(), env.step(0), next(resets), has_begun.set()

threading.Thread(target=act, daemon=True).start()
has_begun.wait()
"""
    assert python(code, tmp_path).stdout.split() == ["episodes.status", "episodes_0.hdf5"]


@pytest.mark.parametrize("more", [0, 10])
def test_episodes_wait_if_the_last_env_closes_while_the_disk_is_full(tmp_path, more):
    code = """
import resource, sys, recorder, support
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
with recorder.wrap(support.Toy(1), sys.argv[1], keep=support.keep_all) as env:
    for episode in range(20):
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]) if episode >= 10 else limits)
        env.reset(), env.step(0)
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
env = recorder.wrap(support.Toy(1), sys.argv[1], keep=support.keep_all)
for _ in range(int(sys.argv[2])):
    env.reset(), env.step(0)
"""
    python(code, tmp_path, str(more))
    assert [episode.summary.job_step for episode in open_run(tmp_path)] == [*range(1, 21 + more)]


@pytest.mark.parametrize("is_vector", [False, True])
def test_an_evaluation_begins_at_the_step_that_the_workers_have_reached(
    tmp_path, monkeypatch, is_vector
):
    monkeypatch.setattr(sharing, "MAX_PAUSE_SECONDS", 0)
    envs = gymnasium.vector.AsyncVectorEnv([lambda: wrap(Toy(1), tmp_path)], context="fork")
    tester = gymnasium.vector.SyncVectorEnv([Toy]) if is_vector else Toy()
    tester = wrap(tester, tmp_path, evaluation=True)
    for _ in range(3):
        for _ in range(5):
            envs.reset(), envs.step([0])
        tester.reset()
        for _ in range(3):
            tester.step([0] if is_vector else 0)
    tester.close(), envs.close()
    spans = [
        (each.job_start, each.job_step) for each in open_run(tmp_path / "evaluation").summaries
    ]
    assert spans == [(5, 5), (10, 10), (15, 15)]

"""Two experiments never share a folder, and the launches of one are told apart."""

import json
import multiprocessing
import os
import signal
import time

import pytest

from launching import Program, as_rank, launch
from recorder import open_run, wrap
from recorder._analysis.milestones import milestones_of
from recorder._base.errors import InputError
from recorder._recording import launches, open_file
from recorder._storage.run_index import open_index
from scripted import Scripted, checked, length_of, numbers, play
from support import contents, python


def train(folder, first=0, options=None):
    with wrap(Scripted(first), folder, **options or {}) as env:
        play(env, 5)


def in_stages(folder, first=0, options=None):
    env = wrap(Scripted(first), folder, **options or {})
    yield "wrapped"
    play(env, 5)
    yield "played"
    env.close()


def only_wrap(folder, options=None):
    wrap(Scripted(), folder, **options or {})


def lr(value, **more):
    return {"metadata": {"lr": value}, **more}


STEPS = sum(map(length_of, range(5)))


def test_a_worker_that_outlives_its_trainer_lets_no_other_launch_in(tmp_path):
    def idle(played):
        play(env := wrap(Scripted(), tmp_path), 5)
        played.set()
        time.sleep(100)
        env.close()

    def trainer():
        context = multiprocessing.get_context("fork")
        (worker := context.Process(target=idle, args=[played := context.Event()])).start()
        assert played.wait(60)
        return worker.pid

    orphan = launch(trainer)
    try:
        with pytest.raises(InputError, match="earlier launch"):
            launch(train, tmp_path, 5)
        launch(train, tmp_path, 5, {"resume": True})
    finally:
        os.kill(orphan, signal.SIGKILL)
    assert sorted(numbers(checked(tmp_path))) == list(range(10))
    assert len(open_index(tmp_path).launches) == 2


def test_a_script_that_is_run_twice_is_refused_in_wrap_and_changes_nothing(tmp_path):
    code = (
        "import sys, recorder, scripted; env = recorder.wrap(scripted.Scripted(), sys.argv[1]);"
        "print('wrapped'); scripted.play(env, 5)"
    )
    python(code, tmp_path)
    before = contents(tmp_path)
    second = python(code, tmp_path, status=1)
    assert not second.stdout
    assert "resume=True" in second.stderr
    assert "another folder" in second.stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("end", ["closed", "killed", "status deleted"])
def test_a_used_folder_is_refused_however_its_launch_ended(tmp_path, end):
    first = Program(in_stages, tmp_path)
    next(first), next(first)
    first.kill() if end == "killed" else first.finish()
    if end == "status deleted":
        (tmp_path / "episodes.status").unlink()
    with pytest.raises(InputError, match="earlier launch"):
        launch(only_wrap, tmp_path)
    launch(train, tmp_path, 5, {"resume": True})
    assert numbers(checked(tmp_path)) == list(range(10))


@pytest.mark.parametrize("name", ["SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT"])
def test_a_schedulers_restart_resumes_by_itself(tmp_path, name):
    launch(train, tmp_path, variables={name: "0"})
    with pytest.raises(InputError, match="earlier launch"):
        launch(only_wrap, tmp_path, variables={name: "0"})
    launch(train, tmp_path, 5, variables={name: "1"})
    assert [each.step for each in open_index(tmp_path).launches] == [0, STEPS]


def test_a_restart_on_another_host_just_after_a_death_is_a_launch_of_its_own(tmp_path):
    first = Program(in_stages, tmp_path, 0, {"metadata": {"node": "a"}}, host="a")
    next(first), next(first), first.kill()
    time.sleep(0.03)  # a process's start is known to a hundredth of a second
    restart = {"SLURM_RESTART_COUNT": "1"}
    launch(train, tmp_path, 5, {"metadata": {"node": "b"}}, host="b", variables=restart)
    found = [(each.step, each.metadata["node"]) for each in open_index(tmp_path).launches]
    assert found == [(0, "a"), (STEPS, "b")]


def test_a_later_job_with_the_same_name_is_refused(tmp_path):
    launch(train, tmp_path, variables=as_rank(0))
    time.sleep(0.03)
    with pytest.raises(InputError, match="earlier launch"):
        launch(only_wrap, tmp_path, variables=as_rank(1))


def test_a_folder_without_steps_or_without_files_is_not_used(tmp_path):
    def crash_at_the_start():
        wrap(Scripted(), tmp_path).reset()

    launch(crash_at_the_start)
    launch(train, tmp_path)
    (tmp_path / "episodes_0.hdf5").unlink()
    launch(train, tmp_path, 5)
    assert numbers(checked(tmp_path)) == list(range(5, 10))
    assert open_run(tmp_path).summaries[0].job_step == length_of(5)


def test_another_program_may_evaluate_a_run_but_not_train_on_it(tmp_path):
    def evaluate_and_train():
        train(tmp_path, 5, {"evaluation": True})
        train(tmp_path, 10)

    launch(train, tmp_path)
    with pytest.raises(InputError, match="earlier launch"):
        launch(evaluate_and_train)
    assert {each.job_step for each in open_run(tmp_path / "evaluation").summaries} == {STEPS}
    assert numbers(checked(tmp_path)) == list(range(5))


def test_a_program_joins_a_live_one_unless_it_contradicts_it(tmp_path):
    first = Program(in_stages, tmp_path, 0, lr(0.1))
    next(first), next(first)
    for options in (lr(0.5), lr(0.5, resume=True)):
        with pytest.raises(InputError, match=r"lr is 0\.1 and not 0\.5"):
            launch(only_wrap, tmp_path, options)
    launch(train, tmp_path, 5, lr(0.1))
    first.finish()
    assert numbers(checked(tmp_path)) == list(range(10))
    assert len(open_index(tmp_path).launches) == 1


@pytest.mark.parametrize("has_ended", [False, True])
def test_of_two_experiments_that_both_found_the_folder_empty_the_slower_is_refused(
    tmp_path, has_ended
):
    quick, slow = (Program(in_stages, tmp_path, 5 * n, lr(n)) for n in range(2))
    next(quick), next(slow), time.sleep(0.03), next(quick)
    if has_ended:
        quick.finish()
    with pytest.raises(InputError, match="lr is 0 and not 1"):
        next(slow)
    assert numbers(checked(tmp_path)) == list(range(5))


def slow_to_open(folder, first, options):
    """All processes have looked at the empty folder before any has a file, unless they wait."""
    real = open_file.open_free_file
    open_file.open_free_file = lambda *arguments: time.sleep(0.3) or real(*arguments)
    yield from in_stages(folder, first, options)


def test_of_two_experiments_that_begin_at_one_instant_one_is_refused(tmp_path):
    both = [Program(slow_to_open, tmp_path, 5 * n, lr(n)) for n in range(2)]
    [next(each) for each in both], [each.go() for each in both]
    with pytest.raises(InputError, match="Another job"):
        [each.answer() for each in both]
    assert len(open_index(tmp_path).all_metadata()) == 1


@pytest.mark.parametrize("resume", [False, True])
def test_ranks_that_begin_at_one_instant_are_one_launch(tmp_path, resume):
    if resume:
        launch(train, tmp_path, 100)
    options = [{"metadata": {"seed": n}, "resume": resume} for n in range(3)]
    ranks = [
        Program(slow_to_open, tmp_path, 5 * n, options[n], variables=as_rank(n, 3))
        for n in range(3)
    ]
    [next(each) for each in ranks], [each.go() for each in ranks], [x.answer() for x in ranks]
    [each.finish() for each in ranks]
    found = open_index(tmp_path).launches
    assert [each.envs for each in found] == [1] * resume + [3]
    assert sorted([found[-1].metadata["seed"], *found[-1].others["seed"]]) == [0, 1, 2]


def test_a_rank_is_not_refused_if_another_begins_while_it_looks_at_the_folder(tmp_path):
    def late():
        real = launches._holds_another

        def slowly(*arguments):
            (tmp_path / "looking").touch()
            while not (tmp_path / "played").exists():
                time.sleep(0.01)
            return real(*arguments)

        launches._holds_another = slowly
        train(tmp_path, 5)

    first = Program(in_stages, tmp_path, variables=as_rank(0))
    second = Program(late, variables=as_rank(1)).go()
    while not (tmp_path / "looking").exists():
        time.sleep(0.01)
    next(first), next(first), (tmp_path / "played").touch()
    second.answer(), first.finish()
    assert numbers(checked(tmp_path)) == list(range(10))
    assert len(open_index(tmp_path).launches) == 1


@pytest.mark.parametrize("closes", [False, True])
def test_a_later_trial_of_one_program_is_another_experiment(tmp_path, closes):
    def sweep():
        env = wrap(Scripted(), tmp_path, **lr(0.1))
        play(env, 5)
        if closes:
            env.close()
        train(tmp_path, 5, lr(0.1))
        train(tmp_path, 10, lr(0.5))

    with pytest.raises(InputError, match=r"earlier trial.*0\.1 and not 0\.5"):
        launch(sweep)
    assert numbers(checked(tmp_path)) == list(range(10))


def test_each_launch_is_shown_and_no_setting_gets_anothers_episodes(tmp_path, cli):
    mixed, plain = tmp_path / "mixed", tmp_path / "plain"
    launch(train, plain, 0, lr(0.1))
    for number, value in enumerate((0.1, 0.1, 0.5)):
        launch(train, mixed, 5 * number, lr(value, resume=True))
    run = open_index(mixed)
    found = [(each.step, each.metadata) for each in run.launches]
    assert found == [(0, {"lr": 0.1}), (STEPS, {"lr": 0.1}), (2 * STEPS, {"lr": 0.5})]
    assert [each[:2] for each in milestones_of(run)] == [
        (STEPS, "launch 2"),
        (2 * STEPS, "launch 3"),
    ]
    lines = [line.split() for line in cli("show", mixed).out.splitlines()]
    at = lines.index(["launch", "began", "job_step", "changed"])
    assert [line[-1] for line in lines[at + 1 : at + 4]] == ["0", str(STEPS), "lr=0.5"]
    groups = json.loads(cli("compare", tmp_path, "--group", "lr", "--json").out)
    assert {each["group"]: each["most_steps"] for each in groups} == {
        "0.1": STEPS,
        "0.1 / 0.5": 3 * STEPS,
    }
    cli("plot", mixed, "--out", tmp_path / "curve.svg")
    assert "launch 3" in (tmp_path / "curve.svg").read_text()

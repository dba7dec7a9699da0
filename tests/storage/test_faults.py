"""Make each I/O call of a writer or a reader fail in turn, as SQLite's tests do."""

import errno
import fcntl
import itertools
import os
import signal
from contextlib import ExitStack, contextmanager, suppress
from unittest import mock

import h5py
import numpy as np
import pytest

from recorder import EpisodeEnd, Novelty, Recorder, open_run
from recorder._base.files import read_at
from recorder._data import packing, spill
from recorder._recording.buffers.blocks import step_buffer
from recorder._storage.journal import file as journal
from recorder._storage.journal import pace, pages
from support import add_episode, count_numbered, keep_all, numbered, python, write_numbered

pytestmark = pytest.mark.slow

FILE = "episodes_0.hdf5"
IO_CALLS = [(fcntl, "fcntl")] + [
    (os, name)
    for name in ("pwrite", "preadv", "fsync", "ftruncate", "lseek", "fstat", "open", "rename")
]
ERRORS = {"EIO": lambda: OSError(errno.EIO, "Input/output error"), "memory": MemoryError}


class Fault:
    """Raises once, at the nth time that it is asked."""

    def __init__(self, n, make_error):
        self.left, self.make_error, self.has_fired = n, make_error, False

    def strike(self):
        self.left -= 1
        if self.left == -1:
            self.has_fired = True
            raise self.make_error()

    @contextmanager
    def in_io(self):
        with ExitStack() as stack:
            for module, name in IO_CALLS:

                def faulty(*arguments, real=getattr(module, name), **options):  # noqa: B008
                    self.strike()
                    return real(*arguments, **options)

                stack.enter_context(mock.patch.object(module, name, faulty))
            stack.enter_context(mock.patch("recorder._base.files._CANNOT_SYNC", ()))
            yield


def each_fault(make_error):
    """One fault after another, until the last was too late to fire."""
    for n in itertools.count():
        fault = Fault(n, make_error)
        yield fault
        if not fault.has_fired:
            print(f"{n} faults")
            assert n > 20
            return


def plain_count(folder):
    with h5py.File(folder / FILE) as file:
        return count_numbered(file[f"episode{n}"] for n in range(len(file["summaries/number"])))


@pytest.fixture(autouse=True)
def quick_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda fd: None)
    monkeypatch.setattr(journal, "_CLOSE_WAIT_SECONDS", 0)
    monkeypatch.setattr(journal, "_COMPACT_SLACK", -(2**30))
    monkeypatch.setattr(pages, "_TAIL_BYTES", 4096)


@pytest.mark.parametrize(
    ("error", "scene"),
    [("EIO", "quick disk"), ("EIO", "slow disk"), ("EIO", "notebook"), ("memory", "slow disk")],
)
def test_a_writer_raises_each_error_and_loses_nothing(tmp_path, monkeypatch, error, scene):
    if scene == "slow disk":  # so that the fault finds an earlier commit that is not yet synced
        answers = itertools.cycle([False, True])
        monkeypatch.setattr(pace.SyncPace, "is_due", lambda self: next(answers))
    for n, fault in enumerate(each_fault(ERRORS[error])):
        folder, raised, acknowledged = tmp_path / str(n), [], 0
        with Recorder(folder, 1, keep=keep_all) as recorder, ExitStack() as stack:
            if scene == "notebook":
                stack.enter_context(h5py.File(folder / FILE))
            for number in range(2):
                try:
                    with fault.in_io():
                        add_episode(recorder, numbered(number))
                    acknowledged = number + 1
                except (OSError, MemoryError) as found:
                    raised.append(found)
                    assert "taken in" in found.__notes__[0]
                if scene != "slow disk":  # where a failed sync may cost what power loss would
                    assert count_numbered(open_run(folder)) >= acknowledged
            stack.close()
            add_episode(recorder, numbered(2))
        assert [type(found) for found in raised] == [type(fault.make_error())] * fault.has_fired
        assert plain_count(folder) == 3
        assert [path.name for path in folder.iterdir()] == [FILE]


def test_resuming_and_closing_raise_each_error_and_lose_nothing(tmp_path):
    for n, fault in enumerate(each_fault(ERRORS["EIO"])):
        folder, has_raised = tmp_path / str(n), False
        write_numbered(folder, 1)
        with h5py.File(folder / FILE):
            write_numbered(folder, 1, resume=True)  # this one stays in the journal
        try:
            with fault.in_io():
                Recorder(folder, 1, resume=True).close()
        except OSError:
            has_raised = True
        assert has_raised == fault.has_fired
        assert count_numbered(open_run(folder)) == 2
        write_numbered(folder, 1, resume=True)
        assert plain_count(folder) == 3


@pytest.fixture
def unsynced_run(tmp_path, monkeypatch):
    monkeypatch.setattr(pace.SyncPace, "is_due", lambda self: False)
    with Recorder(tmp_path, 1, keep=keep_all, compression=None) as recorder:
        for number in range(2):
            add_episode(recorder, numbered(number), info={"n": number})
        yield tmp_path


def look(folder):
    run = open_run(folder)
    return run.summaries, run[1].read("observations", 1).tolist(), run[1].info, count_numbered(run)


@pytest.mark.parametrize("error", ERRORS)
def test_a_reader_raises_each_error_as_what_it_is(unsynced_run, error):
    right = look(unsynced_run)
    for fault in each_fault(ERRORS[error]):
        with suppress(type(fault.make_error())), fault.in_io():
            assert look(unsynced_run) == right
            assert not fault.has_fired
        assert look(unsynced_run) == right


def test_short_reads_and_writes_change_nothing(unsynced_run, tmp_path_factory, monkeypatch):
    right, read, write = look(unsynced_run), os.preadv, os.pwrite
    monkeypatch.setattr(os, "preadv", lambda fd, views, at: read(fd, [views[0][:100]], at))
    monkeypatch.setattr(os, "pwrite", lambda fd, view, at: write(fd, view[:100], at))
    assert look(unsynced_run) == right
    folder = tmp_path_factory.mktemp("short")
    write_numbered(folder, 3)
    assert plain_count(folder) == 3


def test_a_read_that_ends_early_never_gives_less(unsynced_run):
    right, real = look(unsynced_run), os.preadv
    for fault in each_fault(EOFError):

        def preadv(*arguments, fault=fault):
            with suppress(EOFError):
                fault.strike()
                return real(*arguments)
            return 0

        with suppress(OSError), mock.patch("os.preadv", preadv):
            assert look(unsynced_run) == right


def test_a_file_that_grows_during_a_read_is_no_error(tmp_path):
    real, parts = os.preadv, [b"last", b"first "]
    with (tmp_path / "growing").open("w+b", buffering=0) as file:

        def preadv(*arguments):
            if not (count := real(*arguments)) and parts:
                file.write(parts.pop())
            return count

        with mock.patch("os.preadv", preadv):
            assert read_at(file.fileno(), 100, 0) == b"first last"
        with mock.patch("os.preadv", return_value=0), pytest.raises(OSError, match="ended before"):
            read_at(file.fileno(), 100, 0)


def block(call):
    """Three steps of two envs, with large rows, rooms, text that widens, and an end in each env."""
    random = np.random.default_rng(call)
    buffers = {
        "pixels": random.integers(0, 9, (3, 2, 1024), np.uint8),
        "rewards": np.zeros((3, 2)),
        "room": random.integers(0, 2, (3, 2)),
        "word": np.full((3, 2), "a" * (1 + (call > 1))),
    }
    ends = [EpisodeEnd(env=call % 2, stop=2, info={"call": call}, final_observation=np.ones(2))]
    return {"buffers": buffers, "ends": ends, "layout": "time_major"}


def everything(folder):
    run = open_run(folder)
    facts = [(s.id, s.env, s.length, s.start_step, s.reason, s.room_steps) for s in run.summaries]
    facts += [(s.stats, s.firsts) for s in run.summaries] + run.visits("word")["episodes"].tolist()
    return facts, [(e.info, [e[name].tolist() for name in e]) for e in run]


class Lazy:
    """An array that runs its owner's code when it is read."""

    def __init__(self, array, fault):
        self.array, self.fault = array, fault

    def __array__(self, *arguments, **options):
        self.fault.strike()
        return self.array


@pytest.mark.parametrize("failing_call", [0, 1, 2])
def test_an_exception_in_user_code_or_io_takes_in_all_of_a_call_or_none(
    tmp_path, monkeypatch, failing_call
):
    monkeypatch.setattr(packing, "MAX_CHUNK_ROWS", 2)
    monkeypatch.setattr(step_buffer, "MAX_STEPS", 5)
    monkeypatch.setattr(spill, "MEMORY_BUDGET", 0)
    monkeypatch.setattr(spill, "_SYNC_BYTES", 1)
    never = Fault(-1, OSError)

    def record(folder, fault):
        rule, active = Novelty(), never
        keep = [lambda summary: rule(summary)]
        keeping = {"stats": {"mean": ("room", "mean")}, "track": ["word"]}
        with Recorder(folder, 2, keep=keep, **keeping) as recorder:
            for call in range(failing_call + 2):
                active, arguments = fault if call == failing_call else never, block(call)
                arguments["buffers"]["room"] = Lazy(arguments["buffers"]["room"], active)
                with suppress(OSError), active.in_io():
                    recorder.record(**arguments)
                if recorder.total_episodes == call:
                    recorder.record(**block(call))
        return everything(folder)

    on_ctrl_c = signal.getsignal(signal.SIGINT)
    right = record(tmp_path / "right", never)
    stride = int(os.environ.get("FAULT_STRIDE", 3))  # 1 tries every call
    for n in itertools.chain(range(30), itertools.count(30, stride)):
        fault = Fault(n, ERRORS["EIO"])
        assert record(tmp_path / str(n), fault) == right, n
        assert signal.getsignal(signal.SIGINT) is on_ctrl_c, n
        if not fault.has_fired:
            break
    assert n > (100 if failing_call < 2 else 7)  # the third call keeps nothing


def test_read_errors_leave_nothing_that_crashes_at_exit(tmp_path):
    write_numbered(tmp_path, 1)
    code = """
import contextlib, itertools, os, sys
from recorder import Recorder, open_run
real = os.preadv
def preadv(*arguments):
    if next(calls) == n:
        raise OSError(5, "Input/output error")
    return real(*arguments)
os.preadv = preadv
for n in range(20):
    for use in (open_run, lambda folder: Recorder(folder, 1, resume=True).close()):
        calls = itertools.count()
        with contextlib.suppress(OSError):
            use(sys.argv[1])
"""
    python(code, tmp_path)

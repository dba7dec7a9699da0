import fcntl
import gc
import os
import shutil
import signal
from types import SimpleNamespace

import pytest
from hypothesis import settings

from recorder._cli import main
from support import train

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.register_profile("quick", settings.get_profile("seeded"), max_examples=10)
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the workers have all cores, and idle threads spin
signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores Ctrl-C

SLOW_FIXTURES = {"multiroom", "montezuma", "page"}
SLOW_HELPERS = {"train", "python", "run_command", "run_example", "job_command"}


def pytest_itemcollected(item):
    """A test that starts a job, an interpreter or a browser is slow without saying so."""
    names = set(item.function.__code__.co_names) if hasattr(item, "function") else set()
    if names & SLOW_HELPERS or SLOW_FIXTURES.intersection(item.fixturenames):
        item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """Each full collection would otherwise walk through all of torch."""
    gc.freeze()


@pytest.fixture
def cli(capsys):
    """Run a `recorder` command, and check its exit status."""

    def call(*arguments, status=0):
        capsys.readouterr()
        try:
            found = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            found = exit.code
        out, err = capsys.readouterr()
        assert status is None or found == status, out + err
        return SimpleNamespace(out=out, err=err, status=found)

    return call


def trained_once(folders, name, flags, ranks):
    """A run that is made by the first worker to need it. Each worker gets a copy."""
    common = folders.getbasetemp()
    common = common.parent if "PYTEST_XDIST_WORKER" in os.environ else common
    with (common / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (common / name).exists():
            out = folders.mktemp("training") / name
            train(*flags.split(), "--out", out, ranks=ranks)
            out.rename(common / name)
    return shutil.copytree(common / name, folders.mktemp("runs") / name)


@pytest.fixture(scope="session")
def multiroom(tmp_path_factory):
    """Four ranks of random play. Tests that change it work on a copy."""
    flags = "--policy random --total-steps 8000 --num-envs 2"
    return trained_once(tmp_path_factory, "multiroom", flags, ranks=4)


@pytest.fixture(scope="session")
def montezuma(tmp_path_factory):
    """Two ranks of real PPO and RND on real Atari, in short episodes."""
    flags = (
        "--config montezuma-short --rollout-steps 32 --warmup-steps 32 --max-episode-steps 50"
        " --total-steps 512 --epochs 1 --keep-best 0"
    )
    return trained_once(tmp_path_factory, "montezuma", flags, ranks=2)

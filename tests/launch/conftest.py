from types import SimpleNamespace

import gymnasium
import pytest

from launch.collectives import JobError, World
from launch.job import run_job


@pytest.fixture
def job(capsys):
    """Run a job of one rank in this process, and check its exit status."""

    def call(*flags, status=0):
        capsys.readouterr()
        no_signal = SimpleNamespace(signal_name=None)
        error = None
        try:
            found = run_job(World(), no_signal, [str(flag) for flag in flags])
        except JobError as failure:
            found, error = failure.status, str(failure)
        out, err = capsys.readouterr()
        assert found == status, error
        return SimpleNamespace(out=out, err=err, error=error)

    return call


@pytest.fixture
def register():
    """Register an env class for one test, and return its id."""

    def call(cls, **kwargs):
        gymnasium.registry.pop("Trial-v0", None)
        gymnasium.register("Trial-v0", entry_point=cls, kwargs=kwargs)
        return "Trial-v0"

    yield call
    gymnasium.registry.pop("Trial-v0", None)

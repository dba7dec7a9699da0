import pytest

from launching import Program
from recorder._storage.header import library_versions


@pytest.fixture(autouse=True)
def programs():
    library_versions()  # once, before the forks
    yield
    for program in list(Program.started):
        program.kill()

"""Tell one task of a sweep, which has a folder to itself, from a job that has lost ranks."""

from contextlib import suppress
from pathlib import Path

from recorder._base.errors import FormatError
from recorder._storage.header import Header
from recorder._storage.journal.sessions import read_file

_MOST_TRIED = 64
"""A folder of runs may hold thousands, so only this many are looked into."""


def is_task_of_sweep(path: Path, header: Header) -> bool:
    """Whether a file is alone in its folder, and a folder beside it has another task of its job.

    `srun -n 8` tells each task that it is one of 8, whether or not they record one run.
    """
    if header.num_ranks < 2 or _rank_files_in(path.parent) != [path]:
        return False
    folder = path.parent
    for beside in (_beside(folder), [each / folder.name for each in _beside(folder.parent)]):
        for files in map(_rank_files_in, beside):
            if len(files) == 1 and _is_other_task(files[0], header):
                return True
    return False


def _rank_files_in(folder: Path) -> list[Path]:
    """The rank files of a folder; none if it is no run, or may not be read."""
    try:
        return list(folder.glob("episodes_*.hdf5"))
    except OSError:
        return []


def _beside(folder: Path) -> list[Path]:
    """The folders whose names sort nearest to that of `folder`."""
    try:
        names = sorted(folder.parent.iterdir())
        place = names.index(folder)
    except (OSError, ValueError):
        return []
    near = names[max(place - _MOST_TRIED // 2, 0) : place + _MOST_TRIED // 2]
    return [each for each in near if each != folder and each.is_dir()]


def _is_other_task(path: Path, header: Header) -> bool:
    with suppress(OSError, FormatError):
        other = read_file(path, lambda session: Header.read(session.file, path))
        run_id = header.metadata.get("run_id")
        is_one_run = run_id is not None and str(run_id) == str(other.metadata.get("run_id"))
        is_same_job = other.num_ranks == header.num_ranks and other.rank != header.rank
        return is_same_job and not is_one_run
    return False

"""Which start of the user's program a process belongs to, and whether a process is alive."""

import functools
import hashlib
import multiprocessing
import os
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from recorder._base.launcher import launcher_place

_JOB_VARIABLES = (
    *("SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"),
    *("TORCHELASTIC_RUN_ID", "MASTER_PORT", "RAY_JOB_ID"),
)
_RESTART_VARIABLES = ("SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT")
_RANDOM_KEY_BYTES = 32
_IMPORTED_AT = time.time()
NO_JOB = bytes(8)


class Origin(NamedTuple):
    """Where one process comes from. Each name is a hash of eight bytes."""

    program: bytes
    """Names the Python program, with all the workers that it forks or spawns."""
    job: bytes
    """Names the job of mpirun, srun, torchrun or Ray, if the program is one of several in it."""
    host: bytes
    """Names the processes among which a process id means the same."""
    pid: int
    ticks: int
    """When the process began, as the system counts. That tells it from a later one with its id."""
    parent: int
    """The id of the process whose worker this is, or else its own."""
    start: float
    program_start: float


def origin() -> Origin:
    """That of this process."""
    return _origin_of(os.getpid())


def was_restarted() -> bool:
    """Whether Slurm or torchrun has started this job again."""
    return any(os.environ.get(name, "0") not in ("", "0") for name in _RESTART_VARIABLES)


def is_running(pid: int, ticks: int | None = None) -> bool:
    """Whether a process of this host still runs. Without `ticks`, any with its id counts."""
    if status := _status(pid):
        return status[0] not in "ZX" and ticks in (None, int(status[19]))
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


@functools.cache
def _origin_of(pid: int) -> Origin:
    parent = multiprocessing.parent_process()
    main = parent.pid if parent and parent.pid else pid
    # Every program draws a key, which its workers inherit under fork, spawn and forkserver.
    key = bytes(multiprocessing.current_process().authkey)
    program = _name(key) if len(key) == _RANDOM_KEY_BYTES else _name(main, _ticks(main))
    host = _name(socket.gethostname(), _read("sys/kernel/random/boot_id"), _namespace())
    return Origin(program, _job(main), host, pid, _ticks(pid), main, _start(pid), _start(main))


def _job(main: int) -> bytes:
    """Gymnasium hides MPI's variables from its workers, so this asks their main process too."""
    pairs = (each.partition("=") for each in _read(f"{main}/environ").split("\0"))
    variables = {name: value for name, _, value in pairs} | dict(os.environ)
    if launcher_place(variables).size < 2 and "RAY_JOB_ID" not in variables:
        return NO_JOB
    names, pid = [variables.get(name) for name in _JOB_VARIABLES], main
    while pid > 1 and (status := _status(pid)):
        words, pid = _read(f"{pid}/cmdline").split("\0"), int(status[1])
        if "--control-port" in words[:-1]:  # MPICH names a job only on its proxy's command line
            names.append(words[words.index("--control-port") + 1])
    return _name(*names)


def _start(pid: int) -> float:
    """The Unix time at which a process began. Only Linux tells."""
    if not _status(pid):
        return _IMPORTED_AT
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - (_ticks(pid) + 1) / os.sysconf("SC_CLK_TCK")
    return time.time() - age


def _ticks(pid: int) -> int:
    return int(status[19]) if (status := _status(pid)) else 0


def _status(pid: int) -> list[str]:
    """The fields of `/proc/<pid>/stat` from the process's state on."""
    return _read(f"{pid}/stat").rpartition(")")[2].split()


def _namespace() -> str:
    with suppress(OSError):
        return os.readlink("/proc/self/ns/pid")
    return ""


def _read(name: str) -> str:
    with suppress(OSError):
        return Path("/proc", name).read_text(errors="replace")
    return ""


def _name(*parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()[:8]

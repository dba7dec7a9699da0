"""The few things that ranks do together. A rank that waits sleeps, so that others can run."""

import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import USER_ERRORS, explain
from recorder._base.launcher import launcher_place

PATIENCE_SECONDS = 300.0
"""A rank that waits this long for the others says so, and again each time the wait doubles."""


class JobError(Exception):
    """A failure that all ranks know of, so that one prints it and all exit."""

    def __init__(self, message: str, status: int = 2) -> None:
        super().__init__(message)
        self.status = status


class World:
    """All ranks of the job. Without a communicator it is a job of one."""

    def __init__(self, mpi: Any = None) -> None:
        self._mpi = mpi
        self._comm = mpi and mpi.COMM_WORLD
        self.rank: int = self._comm.rank if mpi else 0
        self.size: int = self._comm.size if mpi else 1
        hosts = self.gather(os.uname().nodename)
        self.local_rank = hosts[: self.rank].count(hosts[self.rank])
        self.local_size = hosts.count(hosts[self.rank])

    def sum(self, array: Array) -> Array:
        """Replace `array`, in place, with its sum over all ranks."""
        if self.size > 1:
            self._wait(self._comm.Iallreduce(self._mpi.IN_PLACE, array))
        return array

    def broadcast(self, array: Array) -> Array:
        """Replace `array`, in place, with rank 0's."""
        if self.size > 1:
            self._wait(self._comm.Ibcast(array))
        return array

    def broadcast_bytes(self, data: bytes) -> bytes:
        """Rank 0's `data`."""
        size = int(self.broadcast(np.array([len(data)]))[0])
        buffer = np.frombuffer(bytearray(data if self.rank == 0 else size), np.uint8)
        return self.broadcast(buffer).tobytes()

    def gather(self, value: Any) -> list[Any]:
        """Every rank's JSON `value`, on every rank."""
        if self.size == 1:
            return [value]
        # Each rank sends one item of a JSON list, with its comma.
        mine = np.frombuffer(json.dumps(value).encode() + b",", np.uint8)
        sizes = np.empty(self.size, np.int64)
        size = np.array([len(mine)], np.int64)
        self._wait(self._comm.Iallgather(size, sizes))
        joined = np.empty(sizes.sum(), np.uint8)
        self._wait(self._comm.Iallgatherv(mine, [joined, sizes.tolist()]))
        items = joined.tobytes().removesuffix(b",")
        return list(json.loads(b"[" + items + b"]"))

    @contextmanager
    def fail_together(self, status: int = 2) -> Iterator[None]:
        """If the body meets bad input or a full disk on any rank, raise JobError on all.

        The body must not communicate, since a rank may leave it early.
        """
        message = None
        try:
            yield
        except (JobError, *USER_ERRORS) as error:
            message = explain(error)
        failures = [failure for failure in self.gather(message) if failure]
        if failures:
            raise JobError(failures[0], status)

    def abort(self, message: str) -> NoReturn:
        """Print why this rank failed, and end every rank: the others would wait for ever."""
        print(f"Rank {self.rank} failed:\n{message}", file=sys.stderr, flush=True)
        time.sleep(0.3)  # the launcher drops output that it has not forwarded yet
        self._comm.Abort(1)
        os._exit(1)  # Abort can return

    def _wait(self, request: Any) -> None:
        """Sleep until `request` is complete.

        MPI's own wait spins, which starves the working ranks when they outnumber the cores.
        """
        pause, patience = 100e-6, PATIENCE_SECONDS
        started = time.monotonic()
        # A large message moves only during a Test, a piece at a time.
        while not any(request.Test() for _ in range(16)):
            time.sleep(pause)
            pause = min(pause * 1.3, 4e-3)
            if time.monotonic() - started > patience:
                self._say_waiting(patience)
                patience *= 2

    def _say_waiting(self, seconds: float) -> None:
        # One write, so that the lines of several ranks do not mix.
        sys.stderr.write(
            f"note: rank {self.rank} has been waiting for {seconds / 60:.3g} minutes. "
            "A rank that does not say so is slow or hangs.\n"
        )


def join_world() -> World:
    """Start MPI, after making sure that the launcher and the library belong together."""
    import mpi4py

    place = launcher_place()
    mpi4py.rc.initialize, mpi4py.rc.finalize = False, True
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        if place.size > 1 or place.rank:
            raise JobError(
                "No MPI library was found. On a cluster, load its MPI module; elsewhere, in the "
                'recorder checkout, run: pip install ".[mpich]"'
            ) from None
        return World()
    library = MPI.get_vendor()[0]
    if "OMPI_COMM_WORLD_SIZE" in os.environ and "MPICH" in library:
        raise _before_mpi(_foreign_mpirun(library))  # MPI_Init would abort without saying why
    MPI.Init()
    if place.size and place.size != MPI.COMM_WORLD.size:
        raise _before_mpi(_wrong_launcher(library, place.size, MPI.COMM_WORLD.size))
    return World(MPI)


def _foreign_mpirun(library: str) -> str:
    return (
        f"This mpirun does not belong to the MPI library that Python loads ({library}). Use that "
        "library's own mpirun; on a cluster, install without the mpich extra."
    )


def _wrong_launcher(library: str, started: int, seen: int) -> str:
    """The message for ranks that each came up as a job of their own."""
    sizes = f"started {started} ranks, but MPI sees {seen}"
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return f"torchrun {sizes}. The trainer needs MPI: start it with mpirun or srun."
    # An mpirun inside a Slurm job uses srun too, but leaves a variable of its own.
    is_mpirun = "OMPI_COMM_WORLD_SIZE" in os.environ or "MPI_LOCALNRANKS" in os.environ
    if "SLURM_STEP_NUM_TASKS" in os.environ and not is_mpirun:
        return (
            f"srun {sizes}. Tell srun how to reach {library}: --mpi=pmix for Open MPI, or "
            "--mpi=pmi2 for MPICH and Intel MPI. `srun --mpi=list` shows what this cluster has."
        )
    return f"{_foreign_mpirun(library)} It {sizes}."


def _before_mpi(message: str) -> JobError:
    """The error for a job whose ranks cannot talk to each other.

    A launcher kills all ranks once one exits, so the others first give rank 0 time to print it.
    """
    if launcher_place().rank:
        time.sleep(3)
    return JobError(message)

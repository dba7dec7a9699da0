"""Start several programs without paying for an interpreter each, and play the disk's faults."""

import errno
import fcntl
import multiprocessing
import os
import signal
import socket
import traceback
from typing import ClassVar

from recorder._base import origin
from recorder._recording import sharing


class Program:
    """A forked process that passes for a program of its own, and runs a generator step by step.

    `next(program)` runs it to its next `yield` and gives that value, or raises what it raised.
    """

    started: ClassVar = []

    def __init__(self, work, *arguments, host=None, variables=None):
        self._pipe, theirs = multiprocessing.Pipe()
        self.pid = os.fork()
        if not self.pid:
            try:
                multiprocessing.current_process().authkey = os.urandom(32)
                multiprocessing.process._parent_process = None
                os.environ.update(variables or {})
                if host:
                    move_to(host)
                _serve(theirs, work, arguments)
            finally:
                os._exit(0)
        theirs.close()
        self.started.append(self)

    def go(self):
        self._pipe.send(None)
        return self

    def answer(self):
        assert self._pipe.poll(100), "the program hangs"
        value, error = self._pipe.recv()
        if error:
            raise error
        return value

    def __next__(self):
        return self.go().answer()

    def finish(self):
        try:
            return next(self)
        finally:
            self.kill()

    def kill(self):
        if self in self.started:
            self.started.remove(self)
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
            self._pipe.close()


def _serve(pipe, work, arguments):
    def steps():
        result = work(*arguments)
        yield (yield from result) if hasattr(result, "send") else result

    running = steps()
    while True:
        pipe.recv()
        try:
            pipe.send((next(running), None))
        except Exception as error:
            error.add_note(traceback.format_exc())
            pipe.send((None, error))


def launch(work, *arguments, **options):
    """Run a function as a program of its own, which then dies without any cleaning up."""
    return Program(work, *arguments, **options).finish()


def as_rank(rank, size=2, job="1"):
    """The variables of a rank of Open MPI."""
    names = ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE")
    return dict(zip(names, map(str, (rank, size, job)), strict=True))


def move_to(host):
    """Be alone on a host, where every lock is granted."""
    socket.gethostname, fcntl.flock = lambda: host, lambda fd, operation: None
    origin._origin_of.cache_clear()


def always_look():
    """Hear the other processes at the end of each episode, however slow the machine is."""
    sharing.MAX_PAUSE_SECONDS = 0


def fill_disk():
    """From now on bytes can be overwritten, but no file grows. Returns what undoes that."""
    pwrite, write = os.pwrite, os.write

    def full(fd, data, offset):
        if offset + len(data) > os.fstat(fd).st_size:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return pwrite(fd, data, offset)

    def append(fd, data):
        if fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_APPEND:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(fd, data)

    os.pwrite, os.write = full, append
    return lambda: vars(os).update(pwrite=pwrite, write=write)

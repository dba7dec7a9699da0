"""Close what records when the process ends: at its exit, as a worker, and at SIGTERM."""

import atexit
import multiprocessing.util
import os
import signal
import sys
import threading
from collections.abc import Callable

from recorder._base.errors import logger
from recorder._storage.journal.interrupts import Patient, has_default_action

exiting = threading.Event()
_closers: list[Callable[[], None]] = []
_open_files: set[int] = set()
_watched_pid = _closing_pid = 0


def at_end(closer: Callable[[], None]) -> Callable[[], None]:
    """Have a function called when the process ends."""
    _closers.append(closer)
    return closer


def watch(owner: object) -> None:
    """Note that a file is open. While any is, SIGTERM closes it before it has its default action.

    A handler of the user's is left alone, and so is process 1, which SIGTERM would not end.
    """
    global _watched_pid
    _open_files.add(id(owner))
    if _watched_pid != os.getpid():  # a forked worker leaves without Python's exit handlers
        _watched_pid = os.getpid()
        multiprocessing.util.Finalize(None, _close_all, exitpriority=0)
    if _is_main_thread() and os.getpid() != 1 and has_default_action(signal.SIGTERM):
        signal.signal(signal.SIGTERM, _on_sigterm)


def unwatch(owner: object) -> None:
    """Note that a file is closed."""
    _open_files.discard(id(owner))
    if not (_open_files or exiting.is_set()):
        _restore_default()


def is_ending() -> bool:
    """Whether the process is exiting, or an exception is passing that may end it."""
    return exiting.is_set() or sys.exception() is not None


def is_last_close(*, is_evaluation: bool) -> bool:
    """Whether an env that is being closed now may hold the last moments of its program.

    The worker of a vector env is not told why: its trainer may be closing it in a `finally`. Such
    a worker is a daemon, and closes one env in its life.
    """
    global _closing_pid
    is_first, _closing_pid = _closing_pid != os.getpid(), os.getpid()
    is_worker = is_first and multiprocessing.current_process().daemon and not is_evaluation
    return is_ending() or is_worker


def close_unasked(close: Callable[[], None]) -> None:
    """Close at the end or on garbage collection, where nobody could catch an error."""
    try:
        close()
    except Exception as error:
        logger.error("Closing the recorder failed: %s", error)


@atexit.register
def _close_all() -> None:
    exiting.set()
    for closer in _closers:
        closer()


def _close_and_die() -> None:
    if signal.getsignal(signal.SIGTERM) is _on_sigterm:  # else a later handler has called ours
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a launcher and a parent may each send one
        try:
            _close_all()
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)


_on_sigterm = Patient(_close_and_die)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _restore_default() -> None:
    if _is_main_thread() and signal.getsignal(signal.SIGTERM) is _on_sigterm:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _forget_parent() -> None:
    _open_files.clear()
    _restore_default()


os.register_at_fork(after_in_child=_forget_parent)

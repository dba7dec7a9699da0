"""Hold back signal handlers while HDF5 or the slicer is halfway through something.

An exception that a handler raises inside one of h5py's file-object callbacks is swallowed or
crashes the process. Blocking the signal is not enough: another thread would receive it, and
Python would still run the handler in the main one.
"""

import _signal  # `signal` wraps each call in enum look-ups, which cost more than a recorded step
import ctypes
import inspect
import itertools
import os
import signal
import threading
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

import h5py  # noqa: F401  (its own fork handlers must be registered first, and so run last)

_SIGNALS = [
    int(getattr(signal, f"SIG{name}")) for name in ("INT", "TERM", "HUP", "USR1", "USR2", "ALRM")
]
_sigaction = ctypes.PyDLL(None).sigaction
_Action = ctypes.c_char * 256  # room for any system's `struct sigaction`
_outermost: list["Uninterrupted"] = []
"""The context that holds the handlers back, if any does."""


class Uninterrupted:
    """A context whose Python signal handlers run when it ends. Inside another, it costs nothing."""

    def __enter__(self) -> None:
        if _outermost or threading.get_ident() != threading.main_thread().ident:
            return
        self._caught: list[tuple[int, FrameType | None]] = []
        self._held: dict[int, tuple[Any, Any]] = {}
        try:
            for number in _SIGNALS:
                if callable(handler := _signal.getsignal(number)) and type(handler) is not Patient:
                    _sigaction(number, None, action := _Action())
                    self._held[number] = handler, action
                    _set_handler(number, self.catch, action)
        except BaseException:  # a handler that is not yet held back has run
            self.restore()
            raise
        _outermost.append(self)

    def __exit__(self, *exception: object) -> None:
        if self not in _outermost:
            return
        try:
            self.restore()
        except BaseException:  # a handler that was back already has run
            self.restore()
            raise
        for number, frame in self._caught:
            (self._held[number][0] if number in self._held else _signal.getsignal(number))(
                number, frame
            )

    def restore(self) -> None:
        """Put the program's own handlers back. A forked child does so for its parent's context."""
        _outermost.clear()
        for number, (handler, action) in self._held.items():
            _set_handler(number, handler, action)

    def catch(self, number: int, frame: FrameType | None) -> None:
        """Note a signal, whose handler runs when this context ends."""
        self._caught.append((number, frame))


class Patient:
    """A signal handler of ours. It waits for `Uninterrupted` by itself, at no cost to that."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if _outermost:
            _outermost[0].catch(number, frame)
        else:
            self._action()


def has_default_action(number: int) -> bool:
    """Whether neither Python nor a C library handles or ignores a signal."""
    _sigaction(number, None, action := _Action())
    return _signal.getsignal(number) == signal.SIG_DFL and not any(action.raw[:8])


def _set_handler(number: int, handler: Any, action: Any) -> None:
    """Set Python's handler. That replaces a C library's own too, so put `action` back over it."""
    _signal.signal(number, handler)
    _sigaction(number, action, None)


def is_from_handler(error: BaseException) -> bool:
    """Whether a signal handler has raised `error`, which is then no fault of the code beneath.

    A handler may have taken itself off by now, so its arguments give it away as well.
    """
    handlers = filter(callable, map(_signal.getsignal, range(1, signal.NSIG)))
    functions = (inspect.unwrap(getattr(each, "func", each)) for each in handlers)
    codes = {getattr(each, "__code__", None) for each in functions}
    for frame, _ in traceback.walk_tb(error.__traceback__):
        names, rest, _, values = inspect.getargvalues(frame)
        more = values.get(rest or "")
        kinds = map(type, [*map(values.get, names), *(more if type(more) is tuple else ())])
        is_handler = frame.f_code in codes and not rest  # a decorator's code serves others too
        if is_handler or (int, FrameType) in itertools.pairwise(kinds):
            return True
    return False


class InsideHDF5(Uninterrupted):
    """A context for calls into HDF5: signal handlers wait, and so do other threads and forks.

    A child that was forked in the middle of such a call would inherit h5py's lock, taken.
    """

    def __enter__(self) -> None:
        super().__enter__()
        _hdf5_lock.acquire()

    def __exit__(self, *exception: object) -> None:
        _hdf5_lock.release()
        super().__exit__(*exception)


_hdf5_lock = threading.RLock()
os.register_at_fork(after_in_child=lambda: _outermost[0].restore() if _outermost else None)
os.register_at_fork(
    before=_hdf5_lock.acquire, after_in_parent=_hdf5_lock.release, after_in_child=_hdf5_lock.release
)

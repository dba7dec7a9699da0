"""Hold back signal handlers while HDF5 or the slicer is halfway through something.

An exception that a handler raises inside one of h5py's file-object callbacks is swallowed or
crashes the process. Blocking the signal is not enough: another thread would receive it, and
Python would still run the handler in the main one.
"""

import _signal  # `signal` wraps each call in enum look-ups, which cost more than a recorded step
import os
import signal
import threading
from types import FrameType
from typing import Any, ClassVar

import h5py  # noqa: F401  (its own fork handlers must be registered first, and so run last)

_SIGNALS = tuple(
    int(getattr(signal, f"SIG{name}")) for name in ("INT", "TERM", "HUP", "USR1", "USR2", "ALRM")
)


class Uninterrupted:
    """A context whose Python signal handlers run when it ends. Inside another, it costs nothing."""

    _outermost: ClassVar["Uninterrupted | None"] = None

    def __enter__(self) -> None:
        if Uninterrupted._outermost or threading.get_ident() != threading.main_thread().ident:
            return
        self._caught: list[tuple[int, FrameType | None]] = []
        handlers = zip(_SIGNALS, map(_signal.getsignal, _SIGNALS), strict=True)
        self._handlers = {number: handler for number, handler in handlers if callable(handler)}
        self._swap(dict.fromkeys(self._handlers, self._catch), self._handlers)
        Uninterrupted._outermost = self

    def __exit__(self, *exception: object) -> None:
        if Uninterrupted._outermost is not self:
            return
        self.restore()
        for number, frame in self._caught:
            self._handlers[number](number, frame)

    @classmethod
    def forget(cls) -> None:
        """In a forked child, give back the handlers that the parent was holding back."""
        if cls._outermost:
            cls._outermost.restore()

    def restore(self) -> None:
        """Put the program's own handlers back."""
        Uninterrupted._outermost = None
        self._swap(self._handlers, self._handlers)

    def _catch(self, number: int, frame: FrameType | None) -> None:
        self._caught.append((number, frame))

    @staticmethod
    def _swap(handlers: dict[int, Any], if_interrupted: dict[int, Any]) -> None:
        try:
            for number, handler in handlers.items():
                _signal.signal(number, handler)
        except BaseException:  # a handler that is not held back ran between two of those calls
            for number, handler in if_interrupted.items():
                _signal.signal(number, handler)
            raise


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
os.register_at_fork(after_in_child=Uninterrupted.forget)
os.register_at_fork(
    before=_hdf5_lock.acquire, after_in_parent=_hdf5_lock.release, after_in_child=_hdf5_lock.release
)

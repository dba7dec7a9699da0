"""Hold back signal handlers while HDF5 or the slicer is halfway through something.

An exception that a handler raises inside one of h5py's file-object callbacks is swallowed or
crashes the process. Blocking the signal is not enough: another thread would receive it, and
Python would still run the handler in the main one.
"""

import _signal  # `signal` wraps each call in enum look-ups, which cost more than a recorded step
import signal
import threading
from types import FrameType
from typing import Any

_SIGNALS = tuple(
    int(getattr(signal, f"SIG{name}")) for name in ("INT", "TERM", "HUP", "USR1", "USR2", "ALRM")
)


class Uninterrupted:
    """A context whose Python signal handlers run when it ends."""

    def __enter__(self) -> None:
        self._handlers: dict[int, Any] = {}
        self._caught: list[tuple[int, FrameType | None]] = []
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if callable(handler := _signal.getsignal(number)):
                    self._handlers[number] = handler
            self._swap(dict.fromkeys(self._handlers, self._catch), self._handlers)

    def __exit__(self, *exception: object) -> None:
        self._swap(self._handlers, self._handlers)
        for number, frame in self._caught:
            self._handlers[number](number, frame)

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

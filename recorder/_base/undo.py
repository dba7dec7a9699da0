"""Take back the changes of a call that fails halfway."""

import threading
from collections.abc import Callable
from typing import Any, Self


class Undo:
    """A context that restores what it was told to remember, if its body raises.

    >>> counts = [0, 0]
    >>> with Undo() as undo:
    ...     undo.remember_items(counts)
    ...     counts[0] += 1
    ...     counts[1] += 1 / 0
    Traceback (most recent call last):
    ZeroDivisionError: division by zero
    >>> counts
    [0, 0]
    """

    def __init__(self) -> None:
        self._steps: list[tuple[Any, ...]] = []

    def __enter__(self) -> Self:
        self._outer = _current.undo
        _current.undo = self
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        _current.undo = self._outer
        while kind and self._steps:
            restore, *arguments = self._steps.pop()
            restore(*arguments)

    def on_failure(self, restore: Callable[..., object], *arguments: Any) -> None:
        """Call `restore(*arguments)` if the body raises. The last one given runs first."""
        self._steps.append((restore, *arguments))

    def remember_attributes(self, owner: object) -> None:
        """Remember which object each attribute of `owner` names; not what is inside those."""
        attributes = vars(owner)
        self._steps.append((attributes.update, attributes.copy()))

    def remember_items(self, items: Any) -> None:
        """Remember the items of a list or an array."""
        self._steps.append((items.__setitem__, slice(None), items.copy()))


class _Current(threading.local):
    undo: Undo | None = None


_current = _Current()


def on_failure(restore: Callable[..., object], *arguments: Any) -> None:
    """`Undo.on_failure` of the innermost open context, if there is one.

    This is for keep rules, which a user's own function may call in the middle of our work.
    """
    if _current.undo:
        _current.undo.on_failure(restore, *arguments)

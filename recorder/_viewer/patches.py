"""Answers as changes to the one that the page has already, so that a poll stays small."""

import threading
import uuid
from typing import Any

_REMEMBERED = 32


class Patches:
    """Remembers the latest answers by their `version`."""

    def __init__(self) -> None:
        self._sent: dict[str, dict[str, Any]] = {}
        self._lock = threading.Lock()

    def since(self, version: str, answer: dict[str, Any]) -> dict[str, Any]:
        """What has changed since that version, or the whole answer if the version is unknown."""
        new = uuid.uuid4().hex
        with self._lock:
            old, self._sent[new] = self._sent.pop(version, None), answer
            if len(self._sent) > _REMEMBERED:
                del self._sent[next(iter(self._sent))]
        return {**patch(old, answer), "version": new, "is_patch": old is not None}


def patch(old: Any, new: Any) -> Any:
    """A dict of the changed keys or indices, or else `new` itself. server.js applies it.

    >>> patch({"a": [1, 2, 3], "b": 4, "c": 5}, {"a": [1, 2, 7, 8], "b": 4})
    {'a': {2: 7, 3: 8, 'length': 4}, 'c': None}
    """
    if isinstance(old, dict) and isinstance(new, dict):
        pairs = ((key, old.get(key), new.get(key)) for key in new | old)
        return {key: patch(a, b) for key, a, b in pairs if a != b or key not in old}
    if isinstance(old, list) and isinstance(new, list):
        changes: dict[Any, Any] = patch(dict(enumerate(old[: len(new)])), dict(enumerate(new)))
        if len(changes) <= len(new) / 2 or (new and isinstance(new[0], dict)):
            return changes | {"length": len(new)}
    return new

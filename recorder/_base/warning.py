"""Warnings that would otherwise come at every step."""

import logging

logger = logging.getLogger("recorder")


class WarnOnce:
    """A function that logs only the first warning about each topic."""

    def __init__(self) -> None:
        self._topics: set[str] = set()

    def __call__(self, topic: str, message: str) -> None:
        if topic not in self._topics:
            self._topics.add(topic)
            logger.warning("%s", message)

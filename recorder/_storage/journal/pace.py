"""Decide when to wait for the disk: at once while that is cheap, and always within ten seconds."""

import time

SHARE = 1 / 20
"""The part of the time that syncing may take."""
BURST_SECONDS = 0.25
"""How much syncing can be saved up for a burst of commits."""
MAX_WAIT_SECONDS = 9.0


class SyncPace:
    """An allowance of seconds, which grows with the clock and shrinks with each sync."""

    def __init__(self) -> None:
        self._allowance, self._counted_at = BURST_SECONDS, time.monotonic()
        self._last_cost = 0.0
        self._waiting_since: float | None = None

    def is_due(self) -> bool:
        """Whether to sync now. Ask after each call that leaves a commit unsynced."""
        now = time.monotonic()
        if self._waiting_since is None:
            self._waiting_since = now
        is_affordable = self._allowance_at(now) >= self._last_cost
        return is_affordable or now - self._waiting_since >= MAX_WAIT_SECONDS

    def note_sync(self, seconds: float) -> None:
        """Count a sync that has just waited so long for the disk."""
        now = time.monotonic()
        self._allowance = max(self._allowance_at(now) - seconds, -BURST_SECONDS)
        self._counted_at, self._last_cost, self._waiting_since = now, seconds, None

    def _allowance_at(self, now: float) -> float:
        grown = self._allowance + (now - self._counted_at) * SHARE
        return min(grown, max(BURST_SECONDS, self._last_cost))

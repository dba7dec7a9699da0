"""When a recorder commits, and what it then puts into the file beside the episodes."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from recorder._recording.clock import Clock
from recorder._recording.gaps import Gaps
from recorder._recording.open_file import OpenFile
from recorder._storage.header import Header, Launch
from recorder._storage.json_values import ValueEncoder, loads

SUMMARY_SECONDS = 2.0
"""A call commits the waiting summaries of dropped episodes once the last commit is this old."""
_UNMARKED = 200
"""So many summaries may follow the bookmark. The next launch shows those to the rules again."""


class Commits:
    """Keeps the launch, the gaps, the steps and the bookmark of a file up to date."""

    def __init__(self, header: Header, launch_id: bytes) -> None:
        """`header` is for a new file."""
        self.header, self.launch_id = header, launch_id
        self.launch = Launch("", 0, 0, {}, {}, 0)
        """The metadata of the envs so far."""
        self.has_episodes = self._is_launch_stored = False
        self._committed_at, self._first_step = 0.0, 0
        self._marked: int | None = None
        self._unmarked = _UNMARKED
        self._metadata: list[Mapping[str, Any]] = []

    def add_metadata(self, metadata: Mapping[str, Any]) -> None:
        """Note what one more env was given. The file's own metadata have each key's first value."""
        if metadata:
            self._metadata.append(loads(ValueEncoder(quiet=True).dumps(metadata, "metadata")))
            self._is_launch_stored = False
            self.header = replace(self.header, metadata={**metadata, **self.header.metadata})

    def launch_so_far(self) -> Launch:
        """The launch, with the metadata of all its envs in this process."""
        self.launch, self._metadata = self.launch.with_metadata(self._metadata), []
        return self.launch

    def begin(self, job_step: int) -> None:
        """A file has been opened at this step."""
        self._committed_at, self._first_step = time.monotonic(), job_step
        self._is_launch_stored, self._marked = False, None

    def note_episodes(self, file: OpenFile) -> None:
        """Episodes have finished. Only from then on does a launch count, so a probe does not."""
        stored = file.writer.header.launches
        self.has_episodes = True
        if self._is_launch_stored and stored[-1].envs >= file.numbers.most_open:
            return
        known = self.launch_so_far()
        launch = file.launch._replace(
            step=self._first_step, metadata=known.metadata, others=known.others
        )
        envs = file.numbers.most_open
        if stored and stored[-1].id == launch.id:
            launch, envs, stored = (
                Launch.joined([stored[-1], launch]),
                max(envs, stored[-1].envs),
                stored[:-1],
            )
        changes: dict[str, Any] = {"launches": [*stored, launch._replace(envs=envs)]}
        if self.header.metadata.keys() - file.writer.header.metadata.keys():
            changes["metadata"] = self.header.metadata | file.writer.header.metadata
        file.writer.amend_header(**changes)
        self._is_launch_stored = True

    def is_due(self, file: OpenFile, gaps: Gaps, now: float) -> bool:
        """Whether the log will not do."""
        return (
            file.writer.needs_commit or gaps.has_news or now >= self._committed_at + SUMMARY_SECONDS
        )

    def prepare(self, file: OpenFile, gaps: Gaps, clock: Clock) -> None:
        """Give the writer all that the next commit is to store."""
        writer = file.writer
        if file.sharing:
            writer.note_steps(file.sharing.first_steps + clock.steps)
        if (merged := gaps.added_to(writer.header.gaps)) is not writer.header.gaps:
            writer.amend_header(gaps=merged)
        if self._marked is None:
            self._marked = writer.earlier.episodes - writer.earlier.num_untallied
        is_closing = file.sharing and file.numbers.are_all_free()
        if writer.total - self._marked >= (1 if is_closing else self._unmarked):
            self.mark(file)

    def mark(self, file: OpenFile) -> None:
        """Have the next commit store the rules' counts. A large bookmark is stored less often."""
        tallies, rows = file.filter.tallies(), file.numbers.rows()
        file.writer.mark(rows, file.numbers.job_step, tallies)
        self._marked, self._unmarked = (
            file.writer.total,
            max(_UNMARKED, len(repr((tallies, rows))) // 8),
        )

    def note_commit(self, file: OpenFile) -> None:
        """All that was queued is on the disk."""
        self._committed_at = time.monotonic()
        if file.limit:
            file.limit.note_commit()

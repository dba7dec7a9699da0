"""Open a rank's file, and bring the filter and the clock up to date with the run."""

import sys
import time
from collections.abc import Container
from contextlib import ExitStack
from typing import NamedTuple

from recorder._data.codecs import codec_named
from recorder._data.places import Fault
from recorder._recording.buffers.finished import Setup
from recorder._recording.buffers.measures import Measures
from recorder._recording.buffers.totals.tracking import Tracker
from recorder._recording.env_numbers import EnvNumbers
from recorder._recording.filter import Filter
from recorder._recording.launches import joining
from recorder._recording.memory_limit import MemoryLimit
from recorder._recording.settings import Settings
from recorder._recording.sharing import JobSteps, Sharing, open_free_file, other_files
from recorder._recording.size_limit import SizeLimit
from recorder._storage.header import Header, Launch
from recorder._storage.journal.interrupts import Uninterrupted
from recorder._storage.status import Slot, slots_at
from recorder._storage.writer import RankWriter


class OpenFile(NamedTuple):
    """The parts of a recorder that last as long as its file is open."""

    writer: RankWriter
    setup: Setup
    filter: Filter
    limit: SizeLimit | None
    memory: MemoryLimit
    numbers: EnvNumbers
    sharing: Sharing | None
    launch: Launch
    """This launch, without its step and its envs' metadata."""


def open_file(
    settings: Settings,
    header: Header,
    launch: bytes,
    passed: int,
    avoid: Container[int],
    fault: Fault,
) -> OpenFile:
    """Open the file of a `Recorder`, or take a free one for the envs of this process.

    Args:
        settings: Those of the hook.
        header: For a new file.
        launch: As `admit` gave it.
        passed: A step that the job has passed, even if no file says so.
        avoid: The ranks whose files this process has lost.
        fault: What the buffers do with an error.
    """
    rules, slot = Filter(settings.keep, is_shared=bool(settings.clock)), None
    with ExitStack() as on_failure:
        with joining(settings, launch, is_first=not passed) as launch, Uninterrupted():
            if settings.clock:
                writer, slot = open_free_file(settings, header, launch, rules.names, avoid)
            else:
                resume, fsync = settings.resume, settings.fsync
                writer = RankWriter(
                    settings.folder, header, resume=resume, fsync=fsync, rules=rules.names
                )
            on_failure.callback(writer.close)
        earlier, header = writer.earlier, writer.header
        rules.recall(earlier, is_own=True)
        sharing = _share(settings, writer, slot, rules, passed) if slot else None
        on_failure.pop_all()
    size = settings.max_size or (sys.maxsize if settings.inherits_size else None)
    tracker = Tracker(settings.track, earlier.tracked_values(), fault)
    measures = Measures(settings.stats, tracker, header.stats, fault)
    # The ranks of a `Recorder` do not talk, but each has opened its file equally often.
    name = launch.hex() if slot else str(len(header.launches))
    return OpenFile(
        writer,
        Setup(header.rank, codec_named(settings.compression), writer.store, measures),
        rules,
        SizeLimit(writer, size, rules.rankings) if size else None,
        MemoryLimit(),
        EnvNumbers(earlier.env_steps(), earlier.job_step),
        sharing,
        Launch(name, time.time(), 0, {}, {}, 0),
    )


def _share(
    settings: Settings, writer: RankWriter, slot: Slot, rules: Filter, passed: int
) -> Sharing:
    """Show the filter the episodes of the run's other files, and count the training's steps."""
    steps, folder = JobSteps(), settings.folder
    training = folder.parent if settings.is_evaluation else None
    for file in other_files(folder, writer.header.rank, rules.names):
        rules.recall(file, is_own=False)
        if not training:
            steps.add_file(file)
    for file in other_files(training, None, None) if training else [writer.earlier]:
        steps.add_file(file)
    steps.settle(slots_at(training or folder), passed)
    return Sharing(writer, slot, steps, training)

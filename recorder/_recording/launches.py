"""Tell which launch a process belongs to, and keep two experiments out of one folder."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from recorder._base.errors import FormatError, InputError
from recorder._base.folder import OpenFolder
from recorder._base.origin import NO_JOB, origin
from recorder._recording.settings import Settings
from recorder._storage.earlier import Earlier
from recorder._storage.file_format import EVALUATION, STATUS, files_in
from recorder._storage.header import Header, Launch
from recorder._storage.journal.interrupts import Uninterrupted
from recorder._storage.rank_file import read_header
from recorder._storage.status import ADMITTED, FRESH_SECONDS, Slot, StatusFile, alone_with, slots_at

_WAYS_ON = "Pass resume=True to carry on that run, or use another folder for a new one."
_WAIT_SECONDS = 10.0


class Overtaken(InputError):
    """Another experiment has begun in the folder between `wrap` and the first reset."""


def admit(settings: Settings, env_ids: set[str], *, has_played: bool) -> bytes:
    """The id of the launch as which an env may record into its folder, or an error.

    `has_played` says whether this process has recorded episodes there already.
    """
    folder, me = settings.folder, origin()
    own = _current_slots(folder)
    beside = _current_slots(_beside(settings))
    slots = [*own.values(), *beside.values()]
    live = [slot for slot in slots if _is_live(slot, settings)]
    if (launch := _launch_among(slots)) is None and live:
        launch = live[0].launch
        if why := _other_job(settings, own, launch) or _other_env(folder, env_ids):
            raise InputError(f"Another job is recording into {folder}, {why}: use another folder.")
        return launch
    launch = launch or me.program
    vouching = slots if settings.is_evaluation else own.values()
    if not any(slot.launch == launch for slot in vouching):
        used = [folder] if settings.is_evaluation else [folder, folder / EVALUATION]
        if any(map(_holds_another, used, (own, beside), (launch, launch))):
            seen = {slot[:6] for slot in slots}
            if any(slot[:6] not in seen for slot in _writers(settings)):  # it has only just begun
                return admit(settings, env_ids, has_played=has_played)
            if not settings.resume:
                raise InputError(f"{folder} holds the episodes of an earlier launch. {_WAYS_ON}")
            with (
                suppress(OSError),
                closing(OpenFolder(folder)) as at,
                closing(StatusFile(at)) as file,
            ):
                file.write(ADMITTED, Slot.mine(launch))
    elif settings.metadata and not (settings.resume or (settings.is_evaluation and beside)):
        mine = [slot for slot in own.values() if slot.program == me.program]
        if has_played or me.start > max((slot.time for slot in mine), default=time.time()):
            stored = _stored_launch(folder, launch, _ranks_of(own, launch))
            refuse_other_trial(folder, stored, settings.metadata, are_all_closed=not live)
    return launch


@contextmanager
def joining(settings: Settings, launch: bytes, *, is_first: bool) -> Iterator[bytes]:
    """Yield `launch`, or the one that its job or its neighbours have begun since it was admitted.

    The body fills a slot. Until a launch has one, its processes take turns, so that they agree.
    Unless this `is_first` time that an env records, nothing is refused.
    """
    run = settings.folder.parent if settings.is_evaluation else settings.folder
    deadline = time.monotonic() + 2 * _WAIT_SECONDS
    with ExitStack() as turn:
        while settings.clock and not _launch_among(_writers(settings)):
            try:
                with Uninterrupted():
                    folder = turn.enter_context(closing(OpenFolder(run)))
                    turn.enter_context(alone_with(folder, run / STATUS, _WAIT_SECONDS))
                break
            except OSError as error:  # any fault of the disk will meet the body too
                turn.close()
                if not isinstance(error, BlockingIOError) or time.monotonic() > deadline:
                    break
                time.sleep(0.02)
        yield _joined(settings, launch, is_first=is_first) if settings.clock else launch


def _joined(settings: Settings, launch: bytes, *, is_first: bool) -> bytes:
    slots, folder = _writers(settings), settings.folder
    if known := _launch_among(slots):
        return known
    live = [slot.launch for slot in slots if _is_live(slot, settings)]
    since = [slot.launch for slot in slots if slot.time > origin().start and slot.steps]
    for other in {*live, *(() if settings.resume else since)} - {launch} if is_first else ():
        if why := _other_job(settings, slots_at(folder), other):
            raise Overtaken(f"Another job has begun in {folder}, {why}: use another folder.")
    return next(iter(live), launch)


def refuse_other_trial(
    folder: Path, stored: Launch | None, metadata: Mapping[str, Any], *, are_all_closed: bool
) -> None:
    """Raise if an env that comes after the episodes of its own launch has other metadata."""
    if why := _contradiction(stored, metadata, may_vary=not are_all_closed):
        raise InputError(f"{folder} holds an earlier trial of this program, {why}. {_WAYS_ON}")


def _beside(settings: Settings) -> Path:
    """The training's folder for an evaluation, and the reverse."""
    return settings.folder.parent if settings.is_evaluation else settings.folder / EVALUATION


def _writers(settings: Settings) -> list[Slot]:
    """The slots of the files of a run, with those of its evaluation."""
    both = map(slots_at, (settings.folder, _beside(settings)))
    return [slot for slots in both for rank, slot in slots.items() if rank != ADMITTED]


def _is_live(slot: Slot, settings: Settings) -> bool:
    """Whether a writer's launch goes on. That of a worker which has outlived its trainer does not.

    A job that resumes takes another host's writer for dead until it hears from it.
    """
    me = origin()
    is_silent = settings.resume and slot.host != me.host and slot.time < me.program_start
    return slot.may_be_alive(FRESH_SECONDS) and not (is_silent or slot.is_orphan())


def _current_slots(folder: Path) -> dict[int, Slot]:
    """The slots of a folder. Those of a run whose files were all deleted are removed."""
    slots = slots_at(folder)
    is_over = not any(slot.may_be_alive(FRESH_SECONDS) for slot in slots.values())
    if slots and is_over and not files_in(folder):
        (folder / STATUS).unlink(missing_ok=True)
        return {}
    return slots


def _launch_among(slots: Iterable[Slot]) -> bytes | None:
    """The launch of this program, or of a rank of its job that was still recording at its start."""
    me = origin()
    latest_first = sorted(slots, key=lambda slot: (slot.program != me.program, -slot.time))
    for slot in latest_first:
        is_beside = slot.job == me.job != NO_JOB and me.program_start <= slot.time
        if slot.program == me.program or is_beside:
            return slot.launch
    return None


def _ranks_of(slots: dict[int, Slot], launch: bytes) -> set[int]:
    return {rank for rank, slot in slots.items() if slot.launch == launch}


def _holds_another(folder: Path, slots: dict[int, Slot], launch: bytes) -> bool:
    """Whether any other launch has taken steps in a folder."""
    for rank, path in files_in(folder).items():
        if slot := slots.get(rank):
            if slot.launch != launch and (slot.steps or slot.episodes):
                return True
            if slot.launch == launch or not slot.is_open:  # power loss may leave an open one behind
                continue
        try:
            file = Earlier.read(path, (), _WAIT_SECONDS)
        except (FormatError, OSError):
            return True
        is_ours = any(each.id == launch.hex() for each in file.header.launches)
        if (file.episodes or file.header.steps) and not is_ours:
            return True
    return False


def _headers(folder: Path, ranks: set[int] | None = None) -> Iterable[Header]:
    for rank, path in files_in(folder).items():
        if ranks is None or rank in ranks:
            with suppress(FormatError, OSError):
                yield read_header(path)


def _stored_launch(folder: Path, launch: bytes, ranks: set[int]) -> Launch | None:
    """What the files of these ranks say of a launch, if it has episodes in them."""
    parts = [x for h in _headers(folder, ranks) for x in h.launches if x.id == launch.hex()]
    return Launch.joined(parts) if parts else None


def _other_job(settings: Settings, slots: dict[int, Slot], launch: bytes) -> str | None:
    """How another launch contradicts this one. A file without its episodes has only metadata."""
    parts = []
    for header in _headers(settings.folder, _ranks_of(slots, launch)):
        found = [each for each in header.launches if each.id == launch.hex()]
        parts += found or [Launch("", 0, 0, header.metadata, {}, 0)]
    return _contradiction(Launch.joined(parts) if parts else None, settings.metadata)


def _contradiction(
    stored: Launch | None, metadata: Mapping[str, Any], *, may_vary: bool = True
) -> str | None:
    """How a launch differs from some metadata. Keys in which its own envs differ `may_vary`."""
    if stored is None:
        return None
    for key, values in stored.with_metadata([metadata]).others.items():
        if len(values) > len(stored.others.get(key, ())) and not (
            may_vary and key in stored.others
        ):
            return f"whose {key} is {stored.metadata[key]!r:.100} and not {metadata[key]!r:.100}"
    return None


def _other_env(folder: Path, env_ids: set[str]) -> str | None:
    header = next(iter(_headers(folder)), None)
    stored = {lump["recipe"].get("id") for lump in header.lumps} - {None} if header else set()
    if stored and env_ids and stored.isdisjoint(env_ids):
        return f"whose env is {min(stored)} and not {min(env_ids)}"
    return None

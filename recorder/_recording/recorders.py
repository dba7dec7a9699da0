"""The recorders that the wrapped envs of this process share: one for each folder."""

import atexit
import errno
import functools
import gc
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from recorder._base.errors import InputError, logger
from recorder._base.files import make_folder
from recorder._recording.run_recorder import RunRecorder
from recorder._recording.settings import Settings
from recorder._recording.sharing import shared_header
from recorder._storage.file_format import EVALUATION
from recorder._storage.header import TRAINING_CLOCK


class User(Protocol):
    """The recording of one wrapped env."""

    def close(self) -> None:
        """Judge its running episodes, and `release` it."""


lock = threading.RLock()
"""Held for all recording under `wrap`, since envs may be stepped in several threads."""
abandoned: list[User] = []
"""The users whose envs were collected without a close."""
exiting = threading.Event()
_recorders: dict[Path, RunRecorder] = {}
_users: dict[User, RunRecorder] = {}


def recorder_for(settings: Settings, user: User) -> RunRecorder:
    """The recorder of a folder, or an error if its open envs were given other settings."""
    folder, is_evaluation = settings.folder.resolve(), settings.clock == TRAINING_CLOCK
    run = folder.parent if is_evaluation else folder
    for each in (run, run / EVALUATION):
        _forget_if_displaced(each)
    close_abandoned()
    recorder = _recorders.get(folder)
    if recorder and recorder.settings.differences(settings) and recorder in _users.values():
        gc.collect()  # an env that nobody can reach any more is as good as closed
        close_abandoned()
    if recorder and (differences := recorder.settings.differences(settings)):
        if recorder in _users.values():
            raise InputError(
                f"An open env is recorded into {settings.folder} with another {differences[0]}. "
                "Give all envs of a run the same, or close that env, or use another folder."
            )
        _close_unasked(recorder)
    if recorder and (recorder.file or recorder in _users.values()):
        recorder.add_metadata(settings.metadata)
    else:
        header = shared_header(settings)
        _make_folder(settings)
        nearby = functools.partial(_steps_of, run) if is_evaluation else dict
        recorder = _recorders[folder] = RunRecorder(settings, header, nearby)
    _users[user] = recorder
    return recorder


def has(user: User) -> bool:
    """Whether a user has a recorder, and has not been released."""
    return user in _users


def abandon(find_user: Callable[[], User | None]) -> None:
    """Note that the env of a user has been collected."""
    if (user := find_user()) and user in _users:
        abandoned.append(user)


def release(user: User) -> None:
    """The env of this user is closed."""
    _users.pop(user, None)


def close_abandoned() -> None:
    """Close the users of collected envs. The collector cannot, as it may run within a commit."""
    while abandoned:
        _close_unasked(abandoned.pop())


def _steps_of(folder: Path) -> dict[int, int]:
    """By rank, the steps of the file that this process writes in a folder."""
    recorder = _recorders.get(folder)
    if not (recorder and recorder.file):
        return {}
    writer = recorder.file.writer
    return {writer.header.rank: writer.earlier.header.steps + recorder.clock.steps}


def _forget_if_displaced(folder: Path) -> None:
    """A folder that was deleted or moved, as by a notebook's cell, gets a new run.

    The envs that are still open keep their recorder.
    """
    with suppress(OSError):
        writer = file.writer if folder in _recorders and (file := _recorders[folder].file) else None
        if writer and (writer.is_lost() or not writer.folder.is_at(folder)):
            _recorders.pop(folder).drop_if_lost("Its folder was deleted while an env was open.")


def _make_folder(settings: Settings) -> None:
    """A bad path is a bad argument, but a full disk is a fault."""
    try:
        make_folder(settings.folder)
    except OSError as error:
        if not (settings.on_error == "warn" and error.errno in (errno.ENOSPC, errno.EDQUOT)):
            raise


def _close_unasked(closable: User) -> None:
    try:
        closable.close()
    except Exception as error:  # nobody is there to catch it
        logger.error("Closing the recorder failed: %s", error)


@atexit.register
def _close_all() -> None:
    with lock:
        exiting.set()
        for each in [*_users, *_users.values(), *_recorders.values()]:
            _close_unasked(each)


def _forget_parent() -> None:
    _recorders.clear()
    _users.clear()
    abandoned.clear()
    lock.release()


os.register_at_fork(
    before=lock.acquire, after_in_parent=lock.release, after_in_child=_forget_parent
)

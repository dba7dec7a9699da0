"""The recorders that the wrapped envs of this process share: one for each folder."""

import errno
import functools
import gc
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from recorder._base.errors import InputError
from recorder._base.files import make_folder
from recorder._recording.launches import admit, refuse_other_trial
from recorder._recording.process_end import at_end, close_unasked
from recorder._recording.run_recorder import RunRecorder
from recorder._recording.settings import Settings
from recorder._recording.sharing import job_step_in, shared_header
from recorder._storage.file_format import EVALUATION


class User(Protocol):
    """The recording of one wrapped env."""

    def close(self) -> None:
        """Judge its running episodes, and `release` it."""


lock = threading.RLock()
"""Held for all recording under `wrap`, since envs may be stepped in several threads."""
abandoned: list[User] = []
"""The users whose envs were collected without a close."""
_recorders: dict[Path, RunRecorder] = {}
_users: dict[User, RunRecorder] = {}


def recorder_for(settings: Settings, user: User, env_ids: set[str]) -> RunRecorder:
    """The recorder of a folder, or an error if that has another experiment or other settings."""
    folder, is_evaluation = settings.folder.resolve(), settings.is_evaluation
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
        close_unasked(recorder.close)
    has_played = bool(recorder and recorder.commits.has_episodes)
    if recorder and (recorder.file or recorder in _users.values()):
        if has_played and settings.metadata and not (settings.resume or is_evaluation):
            launch = recorder.commits.launch_so_far()
            refuse_other_trial(settings.folder, launch, settings.metadata, are_all_closed=False)
    else:
        training = _recorders.get(run) if is_evaluation else None
        resume = settings.resume or bool(training and training.settings.resume)
        header = shared_header(settings)
        launch_id = admit(replace(settings, resume=resume), env_ids, has_played=has_played)
        _make_folder(settings)
        nearby = functools.partial(_steps_of, run) if is_evaluation else dict
        recorder = _recorders[folder] = RunRecorder(settings, header, launch_id, nearby)
    recorder.commits.add_metadata(settings.metadata)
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
        close_unasked(abandoned.pop().close)


def job_step_of(folder: Path) -> int:
    """The step that the run in a folder has reached. The steps of this process's envs are exact."""
    with lock:
        recorder = _recorders.get(folder.resolve())
        return max(job_step_in(folder), recorder.listen() if recorder else 0)


def _steps_of(folder: Path) -> dict[int, int]:
    """By rank, the steps of the file that this process writes in a folder."""
    recorder = _recorders.get(folder)
    if not (recorder and (file := recorder.file) and file.sharing):
        return {}
    return {file.writer.header.rank: file.sharing.first_steps + recorder.clock.steps}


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


@at_end
def _close_all() -> None:
    with lock:
        for each in [*_users, *_users.values(), *_recorders.values()]:
            close_unasked(each.close)


def _forget_parent() -> None:
    _recorders.clear()
    _users.clear()
    abandoned.clear()
    lock.release()


os.register_at_fork(
    before=lock.acquire, after_in_parent=lock.release, after_in_child=_forget_parent
)

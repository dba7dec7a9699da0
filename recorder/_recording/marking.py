"""`mark`: note something on the steps of a run, from any process."""

import errno
import os
import time
from pathlib import Path

from recorder._base.errors import InputError, logger
from recorder._base.files import make_folder
from recorder._base.secrets import without_secrets
from recorder._envs.watching import is_watching
from recorder._recording.recorder import step_of_open_recorders
from recorder._recording.recorders import job_step_of
from recorder._storage.marks import Mark, append_marks

MAX_TEXT = 1000
_BAD_PATH = (errno.EEXIST, errno.ENOTDIR, errno.ENAMETOOLONG)


def mark(directory: str | os.PathLike[str], text: str) -> None:
    """Note a text, such as a checkpoint's name, at the step that the run has reached.

    Any process may call this. Curves draw the marks, and `Run.marks` lists them. If the disk is
    full or failing, the mark is lost with a warning, and training goes on.

    >>> from recorder import Recorder, open_run
    >>> with Recorder("runs/marked", num_envs=3) as recorder:
    ...     recorder.record_step({"rewards": [1.0, 1.0, 1.0]})
    ...     mark("runs/marked", "checkpoint 1")
    >>> [(each.job_step, each.text) for each in open_run("runs/marked").marks]
    [(3, 'checkpoint 1')]
    """
    if not isinstance(text, str):
        raise TypeError(f"text is a {type(text).__name__}, expected a text: pass str(value).")
    if not 0 < len(text) <= MAX_TEXT:
        raise InputError(f"text has {len(text)} characters, expected 1 to {MAX_TEXT}.")
    if is_watching.get():
        return
    folder = Path(directory).expanduser().absolute()
    try:
        make_folder(folder)
        step = max(job_step_of(folder), step_of_open_recorders(folder))
        append_marks(folder, [Mark(step, time.time(), without_secrets(text))])
    except OSError as error:
        if error.errno in _BAD_PATH:
            raise
        logger.warning("The mark %r is not stored: %s", without_secrets(text), error)

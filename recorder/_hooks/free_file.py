"""Open a recorder on the next file of a folder that nobody has, without talking to the others."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from recorder._base.files import make_folder
from recorder._hooks.recorder import Recorder
from recorder._storage.file_format import rank_path


def claim_recorder(folder: Path, options: Mapping[str, Any]) -> Recorder:
    """A recorder of one env, with the lowest rank that is free, unless the options name one.

    With `resume`, a file is free unless another recorder has it open.
    """
    options = {"num_ranks": 0, **options}
    if options.get("rank") is not None:
        return Recorder(folder, 1, **options)
    make_folder(folder)
    rank = 0
    while True:
        path = rank_path(folder, rank)
        if options.get("resume") or not path.exists():
            # Making a folder is atomic over all hosts, also where locks are not.
            reservation = path.with_name(f".{path.name}.claim")
            with suppress(FileExistsError, BlockingIOError):
                reservation.mkdir()
                try:
                    return Recorder(folder, 1, **{**options, "rank": rank})
                finally:
                    reservation.rmdir()
        rank += 1

"""Open a recorder on the next file of a folder that nobody has, without talking to the others."""

import copy
import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from recorder._base.errors import FormatError
from recorder._base.files import make_folder
from recorder._recording.recorder import Recorder
from recorder._recording.rules import Best, NonFinite, Novelty
from recorder._storage.file_format import rank_path
from recorder._storage.rank_file import RankFile

logger = logging.getLogger("recorder")


def claim_recorder(folder: Path, options: Mapping[str, Any]) -> Recorder:
    """A recorder of one env, with the lowest rank that is free, unless the options name one.

    With `resume`, a file is free unless another recorder has it open.
    """
    options = {"num_ranks": 0, **options, "keep": _own_rules(options.get("keep"))}
    if options.get("rank") is not None:
        return Recorder(folder, 1, **options)
    make_folder(folder)
    if not options.get("resume"):
        _warn_if_late(folder)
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


def _own_rules(keep: Any) -> Any:
    """`keep`, with copies of our rules, since they count. Envs are often made from one dict."""
    if isinstance(keep, list | tuple):
        return list(map(_own_rules, keep))
    return copy.deepcopy(keep) if type(keep) in (Novelty, Best, NonFinite) else keep


def _warn_if_late(folder: Path) -> None:
    with suppress(OSError, FormatError):
        if len(RankFile.read(rank_path(folder, 0)).table):
            logger.warning(
                "%s has episodes already. This env counts its steps from 0, as if it had played "
                "beside them, which skews the job's steps and the first visits. If it is for "
                "evaluation or for another experiment, give it a folder of its own.",
                folder,
            )

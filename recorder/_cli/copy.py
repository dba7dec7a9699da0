"""`recorder copy`."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from tyro.conf import Positional

from recorder._base.arrays import Array
from recorder._base.errors import FormatError, InputError, logger, parse_size
from recorder._cli.output import counted, progress
from recorder._data.names import OBSERVATION_DIGEST, find_column, under
from recorder._replay.replay import why_unrecoverable
from recorder._storage.choice import choose, summary_bytes, weight_for
from recorder._storage.copy.plan import Part, parts_of
from recorder._storage.copy.repack import dropped_observations, dropped_paths
from recorder._storage.copy.salvage import Salvage
from recorder._storage.copy.whole import copy_file
from recorder._storage.copy.write import copy_trainer_files, counts_of, new_run, write_rank
from recorder._storage.file_format import EVALUATION, rank_files
from recorder._storage.header import Header, OlderPart
from recorder._storage.marks import copy_marks, read_marks
from recorder._storage.rewrite import Cut
from recorder._storage.run_index import RunIndex, evaluation_folder, open_index, with_evaluation
from recorder._storage.selection import Selection
from recorder._storage.stored_episode import StoredEpisode
from recorder._storage.summaries.table import SummaryTable

_MOST_SUMMARIES = 0.8
"""The share of --max-size past which the summaries are thinned."""


@dataclass(frozen=True, kw_only=True)
class Command:
    """Copy a run, some of its episodes, or several runs into one. The sources are only read."""

    run: Positional[tuple[Path, ...]]
    """Run folders, or single ranks' files. They may be live."""
    out: Path
    """The new run folder."""
    ids: tuple[str, ...] = ()
    """Only these episodes, such as 3:12."""
    drop: tuple[str, ...] = ()
    """Leave out these columns. Observations leave checksums, so that a replay is still checked."""
    max_size: str | None = None
    """Such as 200MB, or a percentage: thin the run as a recorder's max_size does."""
    salvage: bool = False
    """Rescue the episodes that are whole from damaged files, and say what is lost."""
    filters: Selection

    def __call__(self) -> None:
        self._check_flags()
        every = [path.resolve() for run in self.run for path in rank_files(run)]
        if len(set(every)) < len(every):
            raise InputError("The same file is among the runs twice: name each run once.")
        with new_run(self.out) as folder:
            count = self._rescue(folder) if self.salvage else self._copy(folder)
        print(f"Copied {counted(count, 'episode')} to {self.out}.")

    @property
    def _selects(self) -> bool:
        return bool(self.ids) or self.filters != Selection()

    def _check_flags(self) -> None:
        if not self.run:
            raise InputError("No run is given: name one or more before --out.")
        if self.ids and len(self.run) > 1:
            raise InputError("--ids needs a single run, since every run has an episode 0:0.")
        if self.salvage and (len(self.run) > 1 or self._selects or self.drop):
            raise InputError("--salvage takes one whole run: rescue it first, then copy from that.")
        is_whole = len(self.run) == 1 and not (self._selects or self.drop or self.salvage)
        if self.max_size is not None and not is_whole:
            raise InputError("--max-size takes one whole run: leave out the other options.")
        if OBSERVATION_DIGEST in self.drop:
            raise InputError(f"--drop names {OBSERVATION_DIGEST}, which replays are checked by.")

    def _copy(self, folder: Path) -> int:
        is_whole = len(self.run) == 1 and not self._selects
        if is_whole and self.max_size is None:
            copy_trainer_files(self.run[0], folder)  # first, so that the checkpoint is not newer
        try:
            runs = [open_index(run) for run in self.run]
            targets = {folder: runs[0]}
            if is_whole and (evaluation := evaluation_folder(runs[0].path)):
                targets[folder / EVALUATION] = open_index(evaluation)
            if self.max_size is not None:
                return _shrink(targets, folder, self.max_size)
            if len(runs) == 1:  # the steps of several runs have nothing to do with each other
                copy_marks(runs[0].marks, folder)
            chosen = self._chosen(runs) if self._selects else None
            drop = [name.rstrip("/") for name in self.drop]
            if drop:
                _check_drop(drop, runs, chosen)
            if is_whole and not drop:
                return sum(_copy_files(run, at, {}) for at, run in targets.items())
            if is_whole:
                return sum(_write(at, parts_of([run], None), drop) for at, run in targets.items())
            return _write(folder, parts_of(runs, chosen), drop)
        except FormatError as error:
            raise FormatError(f"{error} Add --salvage to copy what is whole.") from error

    def _chosen(self, runs: list[RunIndex]) -> Array:
        """The rows that pass the filters, in the runs' joined tables."""
        table = SummaryTable.join([run.table for run in runs])
        rows = self.filters.among(table, runs[0].rows_of(self.ids) if self.ids else table.kept)
        if not len(rows):
            raise InputError(f"No episode of {', '.join(map(str, self.run))} passes the filters.")
        return rows

    def _rescue(self, folder: Path) -> int:
        (source,) = self.run
        try:
            copy_trainer_files(source, folder)
        except OSError as error:
            print(f"The trainer's own files are not all copied: {error}")
        copy_marks(read_marks(source if source.is_dir() else source.parent), folder)
        runs = with_evaluation(source)
        count = sum(_salvage(rank_files(run), folder / run.relative_to(source)) for run in runs)
        if not count and not _any_header(rank_files(source)):
            raise FormatError(f"{source}: nothing of a run was found in it.")
        return count


def _salvage(paths: list[Path], folder: Path) -> int:
    count = 0
    for path in paths:
        with Salvage(path) as salvage:
            header = salvage.header or salvage.stand_in_header(_any_header(paths))
            entries = progress(salvage.entries(header), path.name)
            kept = write_rank(folder, header, entries, counts_of(salvage.table))
        print(f"{path}: rescued {counted(kept, 'episode')}.", *salvage.losses, sep="\n  ")
        count += kept
    return count


def _write(folder: Path, parts: list[Part], drop: Sequence[str]) -> int:
    count = 0
    for part in parts:
        entries = progress(part.entries, f"Rank {part.header.rank}", part.size)
        count += write_rank(folder, part.header, entries, part.counts, drop)
    return count


def _copy_files(run: RunIndex, folder: Path, cuts: dict[int, Cut]) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    return sum(copy_file(f, folder, cuts.get(rank), progress) for rank, f in run.files.items())


def _shrink(targets: dict[Path, RunIndex], folder: Path, max_size: str) -> int:
    """Copy a run and its evaluation with as many episodes as fit, and return their number.

    The first copy has only summaries. All sizes are estimates, so a copy may be made again.
    """
    runs = [_with_nothing_spared(run) for run in targets.values()]
    files = [file for run in runs for file in run.files.values()]
    total = sum(file.path.stat().st_size for file in files)
    share = re.fullmatch(r"(\d*\.?\d+) *%", max_size)
    limit = total * float(share[1]) / 100 if share else parse_size(max_size, "--max-size")

    def write(room: float, weight: int) -> tuple[int, int]:
        shutil.rmtree(folder)
        count = 0
        for at, run, cuts in zip(targets, runs, choose(runs, room, weight), strict=True):
            count += _copy_files(run, at, cuts)
            copy_trainer_files(run.path, at, ["config.toml"])
        copy_marks(targets[folder].marks, folder)
        return count, sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())

    weight, (_, least) = 1, write(0, 1)
    while least > _MOST_SUMMARIES * limit:
        smaller = weight_for(files, summary_bytes(files, weight) * limit / least / 2)
        if smaller <= weight:
            break
        weight, (_, least) = smaller, write(0, smaller)
    if least > limit:
        raise InputError(
            f"--max-size is {limit:,.0f} bytes, but a copy without episodes takes {least:,} "
            f"({least / total:.1%} of the run): give more."
        )
    room = limit - least
    while True:
        count, size = write(room, weight)
        if size <= limit:
            return count
        if not count:
            raise InputError("The run's summaries grow past --max-size as it is copied: give more.")
        room *= 0.98 * (limit - least) / (size - least)


def _with_nothing_spared(run: RunIndex) -> RunIndex:
    """The source stays as it is, so a copy may thin what an older format has stored too."""
    files = run.files.values()
    return RunIndex(
        run.path, [replace(f, header=replace(f.header, older=OlderPart())) for f in files]
    )


def _check_drop(drop: list[str], runs: list[RunIndex], chosen: Array | None) -> None:
    """Refuse a name that no episode has, and warn if the copy loses what no replay brings back."""
    columns: dict[str, None] = {}
    loss = None
    for episode in _episodes(runs, chosen):
        columns |= dict.fromkeys(episode.columns)
        loss = loss or _loss(episode, drop)
    for name in drop:
        if not under(columns, name):
            raise InputError(f"--drop names {name!r}, but the columns are {', '.join(columns)}.")
    if loss:
        logger.warning("%s", loss)


def _episodes(runs: list[RunIndex], chosen: Array | None) -> Iterator[StoredEpisode]:
    offset = 0
    for run in runs:
        kept = run.table.kept
        yield from run.episodes(kept if chosen is None else kept[np.isin(kept + offset, chosen)])
        offset += len(run.table)


def _loss(episode: StoredEpisode, drop: list[str]) -> str | None:
    """What dropping these columns costs an episode beyond the columns themselves."""
    if dropped_observations(episode, drop) and (why := why_unrecoverable(episode)):
        return (
            f"No replay can bring back the observations of episode {episode.summary.id}, "
            f"so keep the original: {why}."
        )
    actions = find_column("actions", episode.columns)
    if actions and under(dropped_paths(episode, drop), actions):
        return "Without their actions, the copied episodes cannot be replayed."
    return None


def _any_header(paths: list[Path]) -> Header | None:
    """The first header among these files that is whole."""
    for path in paths:
        with suppress(FormatError), Salvage(path) as salvage:
            if salvage.header:
                return salvage.header
    return None

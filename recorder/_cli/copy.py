"""`recorder copy`."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from recorder._base.errors import FormatError
from recorder._cli.output import counted, progress
from recorder._storage.copying import copy_trainer_files, counts_of, entries_of, new_run, write_rank
from recorder._storage.file_format import rank_files
from recorder._storage.header import Header
from recorder._storage.run_index import open_index
from recorder._storage.salvage import Salvage


@dataclass(frozen=True, kw_only=True)
class Command:
    """Make a sound copy of a run, also of a live or a damaged one. The source is only read."""

    run: Positional[Path]
    """A run folder, or one rank's file."""
    out: Path
    """The new run folder."""
    salvage: bool = False
    """Rescue the episodes that are whole from damaged files, and say what is lost."""

    def __call__(self) -> None:
        paths = rank_files(self.run)
        with new_run(self.out) as folder:
            count = self._rescue(paths, folder) if self.salvage else self._copy(folder)
        print(f"Copied {counted(count, 'episode')} to {self.out}.")

    def _copy(self, folder: Path) -> int:
        copy_trainer_files(self.run, folder)  # first, so that the checkpoint is not the newer
        count = 0
        try:
            for file in open_index(self.run).files.values():
                entries = progress(entries_of(file), file.path.name, len(file.table))
                count += write_rank(folder, file.header, entries, counts_of(file.table))
        except FormatError as error:
            raise FormatError(f"{error} Add --salvage to copy what is whole.") from error
        return count

    def _rescue(self, paths: list[Path], folder: Path) -> int:
        try:
            copy_trainer_files(self.run, folder)
        except OSError as error:
            print(f"The trainer's own files are not all copied: {error}")
        count = 0
        for path in paths:
            with Salvage(path) as salvage:
                header = salvage.header or salvage.stand_in_header(_any_header(paths))
                entries = progress(salvage.entries(header), path.name)
                kept = write_rank(folder, header, entries, counts_of(salvage.table))
            print(f"{path}: rescued {counted(kept, 'episode')}.", *salvage.losses, sep="\n  ")
            count += kept
        if not count and not _any_header(paths):
            raise FormatError(f"{self.run}: nothing of a run was found in it.")
        return count


def _any_header(paths: list[Path]) -> Header | None:
    """The first header among these files that is whole."""
    for path in paths:
        with suppress(FormatError), Salvage(path) as salvage:
            if salvage.header:
                return salvage.header
    return None

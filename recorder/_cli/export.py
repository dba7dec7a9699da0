"""`recorder export`."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from recorder._cli.output import counted, progress
from recorder._formats.exporter import Export
from recorder._storage.run_index import open_index
from recorder._storage.selection import Selection


@dataclass(frozen=True, kw_only=True)
class Command:
    """Write the episodes that pass the filters in another tool's format."""

    run: Positional[Path]
    """A run folder, or one rank's file."""
    export: Export
    filters: Selection

    def __call__(self) -> None:
        count = self.export.write(
            open_index(self.run), self.filters, lambda items, n: progress(items, "Exporting", n)
        )
        print(f"Wrote {counted(count, 'episode')} to {self.export.out}.")

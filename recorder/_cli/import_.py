"""`recorder import`."""

from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from recorder._cli.output import counted, progress
from recorder._formats.importer import IMPORTED, OldFormat, find_sources, import_sources


@dataclass(frozen=True, kw_only=True)
class Command:
    """Turn the files of an older recorder into a run. The source is only read."""

    source: Positional[Path]
    """A file or a folder."""
    out: Path
    """The new run folder."""
    env: str | None = None
    """The env's id. With it, RND's episodes can be replayed and filmed."""
    format: OldFormat | None = None
    """Needed only if the folder has files of several."""

    def __call__(self) -> None:
        kind, sources = find_sources(self.source, self.format)
        with closing(import_sources(kind, sources, self.out, self.env)) as episodes:
            counts = Counter(progress(episodes, "Importing"))
        done = counted(counts.pop(IMPORTED, 0), "episode")
        print(f"Imported {done} from {counted(len(sources), f'{kind} file')} into {self.out}.")
        for why, count in counts.items():
            print(f"Skipped {counted(count, 'episode')} {why}.")

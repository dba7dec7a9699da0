"""`recorder report`."""

import html
import itertools
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import resources
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Annotated, Any

from rich.filesize import decimal
from tyro.conf import Positional, UseAppendAction, arg

from recorder._analysis.compare_runs import overview, plot_groups
from recorder._analysis.run_groups import find_runs, group_runs, open_runs
from recorder._base.errors import USER_ERRORS, FormatError, InputError, logger, require
from recorder._base.files import write_atomically
from recorder._cli.output import counted, progress
from recorder._replay.replay import Replayer
from recorder._report.media import figure
from recorder._report.sections import Section, Tile
from recorder._storage.run_index import RunIndex, open_index

MOST_BYTES = 10_000_000
_MOST_RUNS, _MOST_DISCOVERIES = 8, 48
_REMARK_BYTES = 4000
"""What each tile may add to the page besides its media: markup, a reason, a warning."""


@dataclass(frozen=True, kw_only=True)
class Command:
    """Write one web page to send: the curves, discoveries, best and typical episodes of runs."""

    run: Positional[tuple[Path, ...]]
    """Runs, or folders of runs."""
    out: Path
    """An .html file."""
    group: Annotated[
        UseAppendAction[tuple[tuple[str, ...], ...]], arg(metavar="KEY [KEY ...]")
    ] = ()
    """Compare the runs by these keys of their config or metadata."""
    allow_import: bool = False
    """Import the modules that a run names for its env. That runs their code."""
    env: str | None = None
    """module:function. Replay in the env that this function of yours makes."""

    def __call__(self) -> None:
        if self.out.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"--out is {self.out}, expected a name that ends in .html.")
        source = resources.files("recorder._report").joinpath("page.html").read_text("utf-8")
        template = require("bottle", "view").SimpleTemplate(source)
        keys = [key for given in self.group for key in given]
        with _warnings() as warnings:
            runs = _open(self.run)
            groups = group_runs(runs, keys)
            # One run of each group comes before a second of any.
            turns = itertools.chain.from_iterable(itertools.zip_longest(*groups.values()))
            names = list(filter(None, turns))[:_MOST_RUNS]
            replayer = Replayer(allow_import=self.allow_import, make_env=self.env)
            most = _MOST_DISCOVERIES // len(names)
            sections = [Section(name, runs[name], replayer, most) for name in names]
            lines = Tile("Comparison", partial(figure, partial(plot_groups, groups, keys)))
            values: dict[str, Any] = {"runs": runs, "groups": groups, "key": ", ".join(keys)}
            values |= {"lines": lines, "sections": sections, "warnings": warnings}
            if len(runs) > 1:
                values["results"], values["firsts"], values["events"] = overview(groups, None)
            tiles = [lines] * (len(runs) > 1)
            tiles += [tile for each in sections for tile in each.figures]
            tiles += [tile for each in sections for tile in each.episodes + each.ending]
            for *_, row in (group for each in sections for group in each.discoveries):
                tiles += reversed(row)
            _draw(tiles, MOST_BYTES - _size(template.render(values)))
            data = template.render(values).encode(errors="replace")
        write_atomically(self.out, data)
        print(f"Wrote {self.out}: {counted(len(runs), 'run')}, {decimal(len(data))}.")
        if lacking := [tile for tile in tiles if tile.draw and not tile.media]:
            count, first = f"{len(lacking)} of {len(tiles)}", lacking[0].remarks[-1]
            logger.warning("The report lacks %s figures and clips. %s", count, first)


def _open(paths: tuple[Path, ...]) -> dict[str, RunIndex]:
    """The runs that can be compared. A run on its own is shown even if a file of it is damaged."""
    try:
        return open_runs(paths)
    except FormatError:
        name, path = next(iter(find_runs(paths).items()))
        if len((run := open_index(path, skip_damaged=True)).table):
            return {name: run}
        raise


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _draw(tiles: list[Tile], room: int) -> None:
    """Fill the tiles in order. Each gets an equal share of the bytes that are left."""
    room -= _REMARK_BYTES * len(tiles)
    if room < 0:
        raise InputError("The report's tables alone are too large: name fewer runs, or a --group.")
    jobs = [(tile, tile.draw) for tile in tiles if tile.draw]
    for done, (tile, draw) in enumerate(progress(jobs, "Drawing", len(jobs))):
        try:
            media = draw(room // (len(jobs) - done))
        except USER_ERRORS as error:
            tile.remarks.append(str(error))
            continue
        size = _size(media.picture + media.narrow + media.video + html.escape(media.text))
        if size <= room:
            tile.media, room = media, room - size
        else:
            tile.remarks.append(f"This is left out to keep the file under {decimal(MOST_BYTES)}.")


@contextmanager
def _warnings() -> Iterator[list[logging.LogRecord]]:
    """The warnings of the body, which whoever gets the page should read too."""
    handler = BufferingHandler(sys.maxsize)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)

"""Make and save a matplotlib figure in our style, with no display."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from recorder._base.errors import InputError, require
from recorder._base.files import replacing
from recorder._base.secrets import without_paths, without_secrets

BLUE, ORANGE, GREEN, RED = "#2f6fd0", "#e07b1a", "#23885a", "#d02828"
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
"""Okabe and Ito's, which colour-blind readers can tell apart."""
DPI = 100
NARROW = 360
"""The width of a figure for a phone, in pixels."""
LEGEND_BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
_STYLE = {
    "text.parse_math": False,  # a name with dollar signs is text, not a formula
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.formatter.useoffset": False,
    "grid.alpha": 0.25,
}


@contextmanager
def new_figure(width: int, height: int) -> Iterator[Any]:
    """A figure of so many pixels. Our style holds until the body ends."""
    with require("matplotlib", "view").rc_context(_STYLE):
        figure = require("matplotlib.figure", "view").Figure(
            (width / DPI, height / DPI), DPI, layout="constrained"
        )
        require("matplotlib.backends.backend_agg", "view").FigureCanvasAgg(figure)
        yield figure


def printable(text: str) -> str:
    """A user's text with its control characters, and bytes that are no text, spelled out."""
    return text if text.isprintable() else repr(text)[1:-1]


def shareable(text: str) -> str:
    """A user's text for a figure, which others will see: without secrets and paths."""
    return printable(without_paths(without_secrets(text)))


def legend_below(axes: Any, columns: int = 2) -> dict[str, Any]:
    """The arguments that put a legend under its axes, and under the label that the lowest has."""
    pad = 3.2 if axes.get_subplotspec().is_last_row() else 0.3
    is_short = all(
        len(line) < 22 for x in axes.get_legend_handles_labels()[1] for line in x.split("\n")
    )
    place = {"loc": "upper center", "bbox_to_anchor": (0.45, 0), "borderaxespad": pad}
    return {**place, "ncols": columns if is_short else 1, "columnspacing": 1}


def short_numbers() -> Any:
    """A formatter for ticks such as 250k and 1.5M."""
    return require("matplotlib.ticker", "view").EngFormatter(sep="")


def label_job_steps(axes: Any, has_steps: bool = True) -> None:
    """Mark the x axis as the job's steps, or as what an import has in their place."""
    unknown = "steps within the imported episodes (those of the job are unknown)"
    axes.set_xlabel("steps of the job" if has_steps else unknown)
    axes.xaxis.set_major_formatter(short_numbers())


def save_figure(figure: Any, path: Path, dpi: int = DPI) -> None:
    """Write the figure whole, in the format of its suffix."""
    kind = path.suffix.lower().lstrip(".")
    if kind not in ("png", "svg", "pdf", "jpg", "jpeg"):
        raise InputError(f"--out is {path}, expected a name that ends in .png, .svg, .pdf or .jpg.")
    with replacing(path) as new:
        figure.savefig(new, format=kind, dpi=dpi)

"""What the reader of an older format hands to the importer, and the checks that they share."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from recorder._base.arrays import Array
from recorder._base.errors import FormatError, InputError

MAX_JSON_BYTES = 256 * 2**20
NO_STEPS = "with no steps"


@dataclass(frozen=True, kw_only=True)
class OldEpisode:
    """Each column is an iterable of `[rows, ...]` blocks, so that frames can stream."""

    length: int
    score: float
    columns: dict[str, Iterable[Array]] = field(default_factory=dict)
    final: dict[str, Array] = field(default_factory=dict)
    tuples: tuple[str, ...] = ()
    env: int = 0
    rooms: Iterable[int] = ()
    info: dict[str, Any] = field(default_factory=dict)
    end_time: float | None = None


@dataclass(frozen=True, kw_only=True)
class Source:
    """One file of an older recorder. `read` yields episodes, or the kind of each that it skips."""

    path: Path
    rank: int
    read: Callable[[Path], Iterator[OldEpisode | str]]
    start_time: float | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


def sources_by_name(
    files: list[Path], name: re.Pattern[str], read: Callable[[Path], Iterator[OldEpisode | str]]
) -> list[Source]:
    """The files whose name matches. Its first group is the rank."""
    matches = ((path, name.fullmatch(path.name)) for path in files)
    return [Source(path=path, rank=int(m[1]), read=read) for path, m in matches if m]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Whatever the body raises about the contents of `path` becomes a FormatError naming it."""
    try:
        yield
    except (FormatError, ImportError):
        raise
    except Exception as error:  # a damaged file can put any value in any place
        if isinstance(error, OSError) and error.errno:
            raise
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error) or repr(error)
        cause = " ".join(cause.split())[:300].rstrip(".")
        raise FormatError(cause + "." if str(path) in cause else f"{path}: {cause}.") from None


def load_json(path: Path, **options: Any) -> Any:
    """The value in a JSON file."""
    with reading(path):
        if path.stat().st_size > MAX_JSON_BYTES:
            raise InputError(f"it is larger than {MAX_JSON_BYTES >> 20} MiB, the limit for JSON")
        return json.loads(path.read_bytes(), **options)


def beside(owner: Path, name: str) -> Path:
    """The file that `owner` refers to as `name`, which must lie in its folder."""
    path = owner.parent / name
    if not path.resolve().is_relative_to(owner.parent.resolve()):
        raise FormatError(f"{owner}: it points to {name!r}, outside its folder.")
    return path


def natural_order(paths: Iterable[Path]) -> list[Path]:
    """Sorted by name, with 2 before 10."""
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path.name))

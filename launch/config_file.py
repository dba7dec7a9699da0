"""A `Config` from a preset or a TOML file, and back into one."""

import difflib
import json
import re
import tomllib
import typing
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any

import recorder
from launch.config import Config
from recorder._base.errors import InputError

MAX_BYTES = 64 * 2**10
MAX_DOTS = 256
SETTING_TYPES = typing.get_type_hints(Config)


def presets() -> dict[str, Path]:
    """The files that ship with the package, by name."""
    package = Path(recorder.__file__).parent
    # A checkout has them beside the package, and in its root it hides an installed copy.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def load_config(name_or_path: str) -> Config:
    """Read a preset or a file. Keys that it leaves out keep their defaults."""
    preset = _plain(name_or_path).replace("_", "-")
    path = presets().get(preset, Path(name_or_path).expanduser())
    if not path.is_file():
        raise FileNotFoundError(
            f"--config {name_or_path} is neither a file nor a preset ({', '.join(presets())})."
            + _suggest(name_or_path, presets())
        )
    try:
        settings = _parse(path)
        if not settings:
            raise InputError("it has no settings. For the defaults, leave out --config.")
        return config_from(settings)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def config_from(settings: Mapping[str, Any]) -> Config:
    """A config of `settings`, whose keys and types are checked. Letter case does not matter."""
    values: dict[str, Any] = {}
    for spelling, value in settings.items():
        key = _plain(spelling)
        if isinstance(value, dict):
            raise InputError(
                f"[{spelling:.60}] is a table, but settings have none: remove that line."
            )
        if key not in SETTING_TYPES:
            hint = _suggest(key, SETTING_TYPES, cutoff=0)
            raise InputError(f"{spelling[:60]!r} is no setting.{hint}")
        if key in values:
            raise InputError(f"{key} is set twice, once as {spelling!r}: remove one.")
        try:
            values[key] = convert(value, SETTING_TYPES[key])
        except ValueError as error:
            raise InputError(f"{key} is {value!r:.60}, {error}") from None
    return Config(**values)


def convert(value: Any, kind: Any) -> Any:
    """`value`, from a file or a flag, as the type `kind`; else a ValueError with what was expected.

    >>> convert("1e6", int), convert(2.0, int), convert("RND", typing.Literal["rnd"])
    (1000000, 2, 'rnd')
    """
    text = str(value).strip()
    if typing.get_origin(kind) is typing.Literal:
        choices = typing.get_args(kind)
        if text.lower() not in choices:
            raise InputError(f"expected one of {', '.join(choices)}.{_suggest(text, choices)}")
        return text.lower()
    if typing.get_origin(kind) is tuple:
        if not isinstance(value, list | tuple):
            raise InputError("expected a list, such as [1, 2].")
        return tuple(convert(item, int) for item in value)
    if kind is bool:
        if text.lower() not in ("true", "false"):
            raise InputError("expected true or false.")
        return text.lower() == "true"
    if kind is str:
        if not isinstance(value, str):
            raise InputError("expected text in quotes.")
        return text
    try:
        number = Decimal(text)
    except InvalidOperation:
        raise InputError("expected a number, such as 0.5, 1000000 or 1e6.") from None
    if not number.is_finite() or number.adjusted() > 20:
        raise InputError("expected a finite number below 1e21.")
    if kind is int and number != number.to_integral_value():
        raise InputError(f"expected a whole number. The nearest is {round(number)}.")
    return kind(number)


def to_toml(config: Config) -> str:
    """A file that `load_config` reads back as `config`."""
    lines = (f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in asdict(config).items())
    return "".join(lines)


def _parse(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"it is larger than {MAX_BYTES >> 10} KiB, the limit for a config file.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        _check_dots(text)
        return tomllib.loads(text)
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8 text: save it with the encoding UTF-8.") from None
    except RecursionError:
        raise InputError("it nests too deeply: a value is at most a list of numbers.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{error}, in {_line_of(error, text)[:80]!r}. "
            'Expected TOML, such as env = "CartPole-v1", clip_range = 0.2 or fsync = true.'
        ) from None


def _check_dots(text: str) -> None:
    """Refuse a key like `a.a.a...`, for which tomllib needs the square of its length."""
    for number, line in enumerate(text.split("\n"), 1):
        if line.count(".") > MAX_DOTS and not line.lstrip().startswith("#"):
            raise InputError(
                f"line {number} has more than {MAX_DOTS} dots, the limit for a line. "
                "The names of settings have none."
            )


def _line_of(error: tomllib.TOMLDecodeError, text: str) -> str:
    """The line that `error` is about. One that names no line is about the last."""
    if named := re.search(r"at line (\d+)", str(error)):
        return text.split("\n")[int(named[1]) - 1].strip()
    return text.rstrip().split("\n")[-1].strip()


def _plain(name: str) -> str:
    return re.sub(r"[-\s]+", "_", name.strip().lower())


def _suggest(word: str, known: Iterable[str], cutoff: float = 0.5) -> str:
    nearest = difflib.get_close_matches(word.lower()[:100], list(known), n=1, cutoff=cutoff)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""

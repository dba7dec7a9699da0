"""A command line as a dataclass, read by tyro, with values spelled as in a config file."""

import difflib
import io
import os
import re
import typing
from collections.abc import Iterable, Sequence
from contextlib import redirect_stderr, suppress
from pathlib import Path
from typing import Any, TypeVar

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from launch.config_file import convert, presets
from recorder._base.errors import InputError

T = TypeVar("T")

_STYLE = (
    tyro.conf.DisallowNone,
    tyro.conf.OmitArgPrefixes,
    tyro.conf.PositionalMetavarFromFieldName,
)
_VALUES = ConstructorRegistry()


def parse_flags(cls: type[T], prog: str, argv: Sequence[str]) -> T:
    """`argv` as a `cls`. A mistake is an InputError of one line, which only one rank prints."""
    fields = typing.get_type_hints(cls)
    unknown = [word for word, name in field_names(argv).items() if name not in fields]
    try:
        with redirect_stderr(io.StringIO()) as box:
            flags, unknown = _cli(cls, prog, argv)
        if not unknown:
            return flags
    except SystemExit:
        if not unknown:  # or else tyro would blame the argument that it expected in that place
            raise InputError(f"{_message_in(box.getvalue())} See {prog} --help.") from None
    raise InputError(f"{unknown[0]!r} is no flag{_hint(unknown[0], fields)}. See {prog} --help.")


def field_names(argv: Sequence[str]) -> dict[str, str]:
    """The field that each flag names. tyro takes no word that looks like a flag for a value.

    >>> field_names(["--num-envs=4", "--seed", "1", "--no-fsync"])
    {'--num-envs=4': 'num_envs', '--seed': 'seed', '--no-fsync': 'fsync'}
    """
    matches = (re.match(r"--(?:no[-_])?([^=]+)", word) for word in argv)
    return {match.string: match[1].replace("-", "_") for match in matches if match}


def print_flags(cls: type, prog: str) -> None:
    """List every flag, with its field's docstring and default."""
    with suppress(SystemExit, BrokenPipeError):
        _cli(cls, prog, ["--help"])


def _cli(cls: type[T], prog: str, argv: Sequence[str]) -> tuple[T, list[str]]:
    return tyro.cli(
        cls,
        prog=prog,
        args=argv,
        config=_STYLE,
        registry=_VALUES,
        return_unknown_args=True,
        add_help="--help" in argv,
    )


@_VALUES.primitive_rule
def _as_in_a_file(info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec[Any] | None:
    """Take `1e5` for an int, `PPO` for `ppo`, and the `~` that a shell leaves in `--out=~/a`."""
    kind: Any = info.type
    if typing.get_origin(kind) is typing.Literal:
        metavar = "{" + ",".join(typing.get_args(kind)) + "}"
    elif kind in (int, float, str, Path):
        metavar = kind.__name__.upper()
    else:
        return None
    return PrimitiveConstructorSpec(
        nargs=1,
        metavar=metavar,
        instance_from_str=lambda words: _value(words[0], kind),
        is_instance=lambda value: True,
        str_from_instance=lambda value: [str(value)],
    )


def _value(text: str, kind: Any) -> Any:
    try:
        return Path(os.path.expanduser(text)) if kind is Path else convert(text, kind)
    except InputError as error:
        raise InputError(f"got {text!r:.60}, {error}") from None


def _message_in(box: str) -> str:
    """The text in the box that tyro draws around a mistake, without its title, as one line."""
    _title, *lines = re.sub(r"\x1b\[[\d;]*m", "", box).splitlines()
    text = " ".join(line.strip("│ ") for line in lines if re.search(r"\w", line))
    return text.partition(" Argument helptext:")[0]


def _hint(word: str, fields: Iterable[str]) -> str:
    """What the user may have meant by a word that is no flag."""
    flags = [f"--{name.replace('_', '-')}" for name in fields]
    if word in presets() and "--config" in flags:
        return f" (did you mean --config {word}?)"
    if not word.startswith("-"):
        return ""
    (nearest,) = difflib.get_close_matches(word.lower().partition("=")[0], flags, n=1, cutoff=0)
    return f" (did you mean {nearest}?)"

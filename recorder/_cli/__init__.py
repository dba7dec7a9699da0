"""The `recorder` command. Each module here has one `Command`, whose fields are its flags."""

import dataclasses
import errno
import importlib.metadata
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tyro

from recorder._base.errors import USER_ERRORS, InputError, explain

COMMANDS = {
    "ls": "list the kept episodes, or all",
    "show": "describe a run or one episode",
    "view": "watch a run in a browser",
    "video": "write episodes as videos",
    "plot": "draw a run or one episode",
    "compare": "put runs side by side",
    "report": "write one web page to send",
    "verify": "check every checksum and length",
    "recover": "apply the journals that a crash left",
    "copy": "copy, cut, merge or rescue runs",
    "replay": "play episodes again, and compare",
    "hashes": "keep golden hashes of envs' rollouts",
    "import": "turn an older recorder's files into a run",
    "export": "write a run for Minari, offline RL or older tools",
}
_STYLE = (
    tyro.conf.DisallowNone,
    tyro.conf.FlagCreatePairsOff,
    tyro.conf.OmitArgPrefixes,
    tyro.conf.PositionalMetavarFromFieldName,
)


def command_class(name: str) -> type[Any]:
    """Commands load on demand, so that each needs only its own dependencies."""
    module = importlib.import_module(f"{__name__}.{name.replace('import', 'import_')}")
    cls: type[Any] = module.Command
    return cls


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 on success, 1 when a check fails, and 2 for bad input."""
    name, *flags = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name not in COMMANDS:
        return _usage(name)
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # envs draw with pygame, never on a screen
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    handler = logging.StreamHandler()
    handler.setFormatter(_Warnings())
    logger = logging.getLogger("recorder")
    logger.addHandler(handler)
    try:
        cls = command_class(name)
        words = _gathered(cls, [*map(_with_home, flags)])
        command = tyro.cli(cls, prog=f"recorder {name}", args=words, config=_STYLE)
        _check_links(command)
        status = int(command() or 0)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # as under `| head`; Python would complain again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130
    except USER_ERRORS as error:
        print(f"error: {_inert(explain(error))}", file=sys.stderr)
        return 2
    finally:
        logger.removeHandler(handler)


class _Warnings(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"warning: {_inert(super().format(record))}"


def _inert(message: str) -> str:
    """A message may quote a file's text, whose control characters a terminal must not obey."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in message)


def _gathered(cls: type[Any], words: list[str]) -> list[str]:
    """`--drop a --drop b` as `--drop a b`, since the parser would forget the first."""
    lists = {f"--{x.name}".replace("_", "-") for x in dataclasses.fields(cls) if x.default == ()}
    plain: list[str] = []
    values: dict[str, list[str]] = {}
    target = plain
    for word in words:
        flag, equals, value = word.partition("=")
        if flag in lists:
            target = values.setdefault(flag, [])
            target += [value] * bool(equals)
        else:
            target = plain if word.startswith("--") else target
            target.append(word)
    given = [word.partition("=")[0] for word in words]
    if all(given.count(flag) == 1 for flag in values):
        return words
    return plain + [word for flag, listed in values.items() for word in (flag, *listed)]


def _check_links(value: object) -> None:
    """Refuse a path that leads into a loop of links, on which `Path.resolve` would crash."""
    if dataclasses.is_dataclass(value) or isinstance(value, tuple):
        for part in value if isinstance(value, tuple) else vars(value).values():
            _check_links(part)
    elif isinstance(value, Path):
        try:
            value.stat()
        except OSError as error:
            if error.errno == errno.ELOOP:
                raise InputError(f"{value} leads into a loop of links.") from error


def _with_home(word: str) -> str:
    """A shell leaves the tilde of `--out=~/a` as it is."""
    flag, equals, value = word.partition("=") if word.startswith("--") else ("", "", word)
    return flag + equals + os.path.expanduser(value)


def _usage(word: str) -> int:
    if word == "--version":
        print(importlib.metadata.version("episode-recorder"))
        return 0
    if word not in ("-h", "--help"):
        print(f"error: {word!r} is no command. They are: {', '.join(COMMANDS)}.", file=sys.stderr)
        return 2
    print("usage: recorder COMMAND [--help] ...\n")
    for name, purpose in COMMANDS.items():
        print(f"  {name:9}{purpose}")
    return 0

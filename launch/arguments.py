"""The command line: where the run goes, which config it starts from, and what overrides that."""

import argparse
import difflib
import typing
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, NoReturn

import tyro

from launch.config import Config
from launch.config_file import config_from, presets
from recorder._base.errors import InputError

_PROGRAM = "python -m launch.train"


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """Train PPO with RND on every MPI rank, and record the novel episodes."""

    config: str | None = None
    """A preset (multiroom, montezuma, montezuma-short, cartpole) or a TOML file.
    The default is multiroom, or with --resume the run's own."""
    out: Path | None = None
    """The run folder. The default is a new one under runs/."""
    resume: tyro.conf.FlagCreatePairsOff[bool] = False
    """Carry on from the checkpoint in --out."""
    settings: Annotated[Config, tyro.conf.arg(name="")] = Config()  # noqa: RUF009


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {_PROGRAM} --help.")


def print_help() -> None:
    """List every flag with its default, and exit."""
    with suppress(BrokenPipeError):
        tyro.cli(Arguments, prog=_PROGRAM, args=["--help"], config=[tyro.conf.DisallowNone])


def parse_arguments(argv: Sequence[str]) -> tuple[Arguments, dict[str, Any]]:
    """The run's own arguments, and the settings that flags override.

    Values stay text until `config_from` reads them, so a flag is spelled and refused exactly
    as the same key in a file.
    """
    parser = _Parser(prog=_PROGRAM, add_help=False, allow_abbrev=False)
    parser.add_argument("--config")
    parser.add_argument("--out", type=lambda text: Path(text).expanduser())
    parser.add_argument("--resume", action="store_true")
    flags = ["--config", "--out", "--resume"]
    for key, kind in typing.get_type_hints(Config).items():
        options: dict[str, Any] = {"dest": key, "default": argparse.SUPPRESS}
        if kind is bool:
            options["action"] = argparse.BooleanOptionalAction
        elif typing.get_origin(kind) is tuple:
            options["nargs"] = "*"
        flags.append(f"--{key.replace('_', '-')}")
        parser.add_argument(*dict.fromkeys([flags[-1], f"--{key}"]), **options)
    known, unknown = parser.parse_known_args(argv)
    for word in unknown:
        nearest = difflib.get_close_matches(word.lower().partition("=")[0], flags, n=1, cutoff=0)[0]
        hint = f"--config {word}" if word in presets() else nearest
        hinted = word.startswith("-") or word in presets()
        parser.error(f"{word!r} is no flag" + (f" (did you mean {hint}?)" if hinted else ""))
    given = {f.name: getattr(known, f.name) for f in fields(Config) if hasattr(known, f.name)}
    checked = config_from(given)
    if known.resume and known.out is None:
        raise InputError("--resume needs --out, the folder of the run to carry on.")
    arguments = Arguments(config=known.config, out=known.out, resume=known.resume)
    return arguments, {key: getattr(checked, key) for key in given}

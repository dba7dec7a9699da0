"""The command line, and the plan that all ranks make of it before anything is written."""

import argparse
import ast
import copy
import difflib
import inspect
import itertools
import typing
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

from launch.checkpoint import LAST, Checkpoint, has_checkpoint, read_checkpoint
from launch.collectives import World
from launch.config import Config
from launch.config_file import SETTING_TYPES, config_from, load_config, presets
from launch.folder import is_taken, new_folder
from recorder._base.errors import InputError
from recorder._storage.file_format import rank_path


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """The flags that are about the run, and so are no keys of a config."""

    config: str | None
    out: Path | None
    resume: bool


class Parser(argparse.ArgumentParser):
    """An argument parser that raises InputError, so that only one rank prints a mistake."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def print_help() -> None:
    """List every flag with its default."""
    with suppress(BrokenPipeError):
        _make_parser().print_help()


def parse_arguments(argv: Sequence[str]) -> tuple[Arguments, dict[str, Any]]:
    """The run's own arguments, and the settings that flags override.

    Values stay text until `config_from` reads them, so a flag is spelled and refused exactly
    as the same key in a file.
    """
    parser = _make_parser()
    known, unknown = parser.parse_known_args(argv)
    if unknown:
        parser.error(f"{unknown[0]!r} is no flag{_hint(unknown[0])}")
    given = {key: getattr(known, key) for key in SETTING_TYPES if hasattr(known, key)}
    checked = config_from(given)
    if known.resume and known.out is None:
        raise InputError("--resume needs --out, the folder of the run to carry on.")
    arguments = Arguments(config=known.config, out=known.out, resume=known.resume)
    return arguments, {key: getattr(checked, key) for key in given}


def expanded_path(text: str) -> Path:
    """A path from a flag. The shell leaves the `~` of `--out=~/run` as it is."""
    return Path(text).expanduser()


def _make_parser() -> Parser:
    parser = Parser(
        prog="python -m launch.train",
        usage="%(prog)s [FLAGS]",
        description="Train PPO with RND on every MPI rank, and record the novel episodes.",
        formatter_class=_HyphensOnly,
        allow_abbrev=False,
    )
    parser.add_argument(
        "--config",
        metavar="NAME_OR_PATH",
        help=f"A preset ({', '.join(presets())}) or a TOML file. "
        "The default is multiroom, or with --resume the run's own.",
    )
    parser.add_argument(
        "--out",
        type=expanded_path,
        metavar="DIR",
        help="The run folder. The default is a new one under runs/.",
    )
    parser.add_argument(
        "--resume", action="store_true", help="Carry on from the checkpoint in --out."
    )
    settings = parser.add_argument_group("settings, which override the config")
    for key, meaning in _field_docstrings(Config).items():
        spellings = dict.fromkeys([_flag(key), f"--{key}"])
        settings.add_argument(
            *spellings,
            dest=key,
            default=argparse.SUPPRESS,
            help=f"{meaning} (default: {getattr(Config, key)})".replace("%", "%%"),
            **_options_for(SETTING_TYPES[key]),
        )
    return parser


def _options_for(kind: Any) -> dict[str, Any]:
    """How argparse takes and shows a setting of the type `kind`."""
    if kind is bool:
        return {"action": argparse.BooleanOptionalAction}
    if typing.get_origin(kind) is tuple:
        return {"nargs": "*", "metavar": "INT"}
    if typing.get_origin(kind) is typing.Literal:
        return {"metavar": "{" + ",".join(typing.get_args(kind)) + "}"}
    return {"metavar": kind.__name__.upper()}


def _field_docstrings(cls: type) -> dict[str, str]:
    """The docstring under each field of a dataclass. Python keeps these only in the source."""
    definition: Any = ast.parse(inspect.getsource(cls)).body[0]
    statements: list[Any] = definition.body
    docstrings = {}
    for statement, following in itertools.pairwise(statements):
        if isinstance(statement, ast.AnnAssign):
            docstrings[ast.unparse(statement.target)] = following.value.value
    return docstrings


def _hint(word: str) -> str:
    """What the user may have meant by a word that is no flag."""
    if word in presets():
        return f" (did you mean --config {word}?)"
    if not word.startswith("-"):
        return ""
    flags = ["--config", "--out", "--resume", *map(_flag, SETTING_TYPES)]
    name = word.lower().partition("=")[0]
    (nearest,) = difflib.get_close_matches(name, flags, n=1, cutoff=0)
    return f" (did you mean {nearest}?)"


def _flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"


class _HyphensOnly(argparse.HelpFormatter):
    """A help text that lists `--num-envs`, and leaves out its other spelling, `--num_envs`."""

    def add_argument(self, action: argparse.Action) -> None:
        shown = copy.copy(action)
        shown.option_strings = [flag for flag in action.option_strings if "_" not in flag]
        super().add_argument(shown)


def plan_job(world: World, argv: Sequence[str]) -> tuple[Path, Checkpoint]:
    """The run folder, and the point to start from, with this job's config in it.

    Only rank 0 reads the config and the checkpoint, so the ranks need no shared file system.
    """
    data, out = b"", None
    with world.fail_together():
        arguments, overrides = parse_arguments(argv)
        if world.rank == 0:
            start = _starting_point(arguments, overrides, world.size)
            data = start.to_bytes()
            out = arguments.out or new_folder(start.config.env)
    folder = Path(world.gather(str(out))[0])
    start = Checkpoint.from_bytes(world.broadcast_bytes(data), folder / LAST)
    with world.fail_together():
        if not arguments.resume and is_taken(folder):
            raise FileExistsError(
                f"{folder} exists already: add --resume to carry on, or choose another --out."
            )
        own_file = rank_path(folder, world.rank)
        if start.attempt and not own_file.exists():
            raise FileNotFoundError(
                f"{own_file} is missing on the host of rank {world.rank}, and a new one would "
                "reuse episode ids: copy it there first."
            )
    return folder, start


def _starting_point(arguments: Arguments, overrides: dict[str, Any], num_ranks: int) -> Checkpoint:
    """The checkpoint to resume, or an empty one for a new job."""
    earlier = None
    if arguments.resume and arguments.out:
        earlier = _checkpoint_to_resume(arguments.out)
    if earlier and not arguments.config:
        base = earlier.config
    else:
        base = load_config(arguments.config or "multiroom")
    config = replace(base, **overrides)
    config.check()
    if earlier is None:
        return Checkpoint(config=config, run_id=uuid.uuid4().hex, num_ranks=num_ranks)
    earlier.check_fits(config, num_ranks)
    return replace(earlier, config=config)


def _checkpoint_to_resume(folder: Path) -> Checkpoint:
    if not has_checkpoint(folder):
        raise FileNotFoundError(
            f"{folder / LAST} is missing, so there is nothing to resume: drop --resume."
        )
    return read_checkpoint(folder)

"""The `recorder` command. Each module here has one `Command`, whose fields are its flags."""

import importlib
import logging
import os
import sys
from collections.abc import Sequence
from typing import Any

import tyro

from recorder._base.errors import USER_ERRORS, explain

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
    handler.setFormatter(logging.Formatter("warning: %(message)s"))
    logger = logging.getLogger("recorder")
    logger.addHandler(handler)
    try:
        words = [*map(_with_home, flags)]
        command = tyro.cli(command_class(name), prog=f"recorder {name}", args=words, config=_STYLE)
        status = int(command() or 0)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # as under `| head`; Python would complain again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130
    except USER_ERRORS as error:
        print(f"error: {explain(error)}", file=sys.stderr)
        return 2
    finally:
        logger.removeHandler(handler)


def _with_home(word: str) -> str:
    """A shell leaves the tilde of `--out=~/a` as it is."""
    flag, equals, value = word.partition("=") if word.startswith("--") else ("", "", word)
    return flag + equals + os.path.expanduser(value)


def _usage(word: str) -> int:
    if word not in ("-h", "--help"):
        print(f"error: {word!r} is no command. They are: {', '.join(COMMANDS)}.", file=sys.stderr)
        return 2
    print("usage: recorder COMMAND [--help] ...\n")
    for name, purpose in COMMANDS.items():
        print(f"  {name:9}{purpose}")
    return 0

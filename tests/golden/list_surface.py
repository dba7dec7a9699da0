"""List the public surface, one promise a line. Run this file to print it."""

import contextlib
import dataclasses
import inspect
import io
import re
import subprocess
import sys
import tempfile

import launch
import recorder
from launch.config import Config
from launch.config_file import presets
from recorder import compat
from recorder._cli import COMMANDS, main

NOT_MADE_BY_USERS = ("Episode", "Run", "FormatError")
PROTOCOLS = ("__len__", "__iter__", "__contains__", "__getitem__", "__call__", "__enter__")


def parameters(path, function):
    """A line for the function, and one for each parameter. Only a positional one has a place."""
    yield path
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        text = str(each.replace(annotation=each.empty))
        if each.kind is each.KEYWORD_ONLY:
            yield f"{path}(*, {text})"
        else:
            yield f"{path}({text})" + (f" at {place}" if each.kind < each.VAR_POSITIONAL else "")


def names():
    for module in (recorder, compat, launch):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            yield from [path] if name in NOT_MADE_BY_USERS else parameters(path, value)
            for member, item in vars(value).items():
                if member.startswith("_") and member not in PROTOCOLS:
                    continue
                if inspect.isfunction(item) or isinstance(item, classmethod):
                    yield from parameters(f"{path}.{member}", getattr(value, member))
                else:
                    yield f"{path}.{member}"


def instances():
    """The attributes that only instances have, and the keys that they take."""
    with tempfile.TemporaryDirectory() as folder:
        with recorder.Recorder(folder, 1) as made:
            made.record_step({"x": {"y": [1]}}, ends=[True])
        run = recorder.open_run(folder)
        for each in (made, run, run[0], recorder.Best(), recorder.Novelty()):
            path = f"recorder.{type(each).__name__}"
            yield from (f"{path}.{name}" for name in vars(each) if not name.startswith("_"))
        for owner, keys in ((run, (0, -1, "0:0", slice(1))), (run[0], ("x", "x/y"))):
            for key in keys:
                yield f"recorder.{type(owner).__name__}[{key!r}] is a {type(owner[key]).__name__}"
        yield from (f"recorder.Run.table()[{name!r}]" for name in run.table())
        yield from (f"recorder.Run.visits()[{name!r}]" for name in run.visits("room"))


def usage_of(command):
    with contextlib.redirect_stdout(io.StringIO()) as usage, contextlib.suppress(SystemExit):
        main([command, "--help"])
    return usage.getvalue()


def flags(program, usage):
    yield program
    for flag, choices in re.findall(r"(--[a-z][\w-]+)(?:\s+\{([\w,.-]+)\}(?!\|))?", usage):
        if flag != "--help":
            yield f"{program} {flag}"
            yield from (
                f"{program} {flag} {c}" for c in choices.split(",") if c not in ("", "None")
            )


def surface():
    lines = {*names(), *instances()}
    for name in COMMANDS:
        lines.update(flags(f"recorder {name}", usage_of(name)))
    for module in ("launch.train", "launch.evaluate"):
        usage = subprocess.check_output([sys.executable, "-m", module, "--help"], text=True)
        lines.update(flags(module, usage))
    lines.update(f"config {each.name} = {each.default!r}" for each in dataclasses.fields(Config))
    lines.update(f"preset {name}" for name in presets())
    return sorted(lines)


if __name__ == "__main__":
    print(*surface(), sep="\n")

"""Keep every step of three Atari games: time, size, and time to read."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measure import Row, best_cpu, folder_bytes
from benchmarks.peers import collect_with_minari, copy_and_pickle, read_with_minari
from benchmarks.play import Play, record_all
from recorder import open_run

GAMES = ("MontezumaRevenge", "Riverraid", "Seaquest")
STACKS = ("(4, 84, 84)", "(84, 84, 4)")
LAYOUTS = ("env_major", "time_major")
ENVS, STEPS = 32, 512  # RND has 32 envs on each rank

Figures = dict[tuple[str, str], dict[str, float]]
"""By game and stack: microseconds or bytes a step."""


def measure() -> Figures:
    figures = {}
    for game in GAMES:
        play = Play.of(f"ALE/{game}-v5", ENVS, STEPS)
        figures[game, STACKS[0]] = _measure_one(play)
        figures[game, STACKS[1]] = _measure_one(play.stacked_last())
    return figures


def _measure_one(play: Play) -> dict[str, float]:
    writers = {"minari": partial(collect_with_minari, play=play)}
    for layout in LAYOUTS:
        given = {"envs": ENVS, "blocks": play.blocks(layout), "layout": layout}
        writers[layout] = partial(record_all, **given)
        writers[f"rnd {layout}"] = partial(copy_and_pickle, **given, keep=True)
    writers["zstd"] = partial(record_all, **given, compression="zstd")
    writers["none"] = partial(record_all, **given, compression=None)
    seconds, sizes = best_cpu(writers), {}
    with tempfile.TemporaryDirectory() as kept:
        for name, write in writers.items():
            (folder := Path(kept, name)).mkdir()
            write(folder)
            sizes[f"bytes {name}"] = folder_bytes(folder) / play.steps
        readers = {"read minari": lambda _: read_with_minari(Path(kept, "minari"))}
        for name in (LAYOUTS[0], "zstd", "none"):
            readers[f"read {name}"] = lambda _, name=name: _read(Path(kept, name))
        seconds |= best_cpu(readers)
    return {name: 1e6 * total / play.steps for name, total in seconds.items()} | sizes


def _read(folder: Path) -> None:
    for episode in open_run(folder):
        _ = [episode[name] for name in episode.columns], episode.final_observation


def rows(figures: Figures) -> Iterator[Row]:
    """Each row shows the game and layout in which we do worst."""
    less, smaller = ("µs", "{:.1f}x less CPU"), ("bytes", "{:.0f}x smaller")
    peers = ("bytes minari", "bytes rnd env_major")
    comparisons = {  # with a goal for each of STACKS
        "Keep every step, against Minari": ([(n, "minari") for n in LAYOUTS], less, (10, 10)),
        "Keep every step, against RND's way": ([(n, f"rnd {n}") for n in LAYOUTS], less, (1.5, 1)),
        "Size, against the smaller peer": (
            [("bytes env_major", p) for p in peers],
            smaller,
            (25, None),
        ),
        "Read whole episodes, against Minari": (
            [("read env_major", "read minari")],
            less,
            (1.5, 2),
        ),
    }
    for work, (pairs, (unit, form), goals) in comparisons.items():
        for stack, goal in zip(STACKS, goals, strict=True):
            ratio, ours, peer, game = min(
                (each[theirs] / each[mine], each[mine], each[theirs], game)
                for game in GAMES
                for each in [figures[game, stack]]
                for mine, theirs in pairs
            )
            label = f"{work}, {stack}, {game}"
            yield Row(label, ours, peer, f"{unit} a step", ratio, form, at_least=goal)
    each = figures[GAMES[0], STACKS[0]]
    ours, peer = each["bytes zstd"], min(each[name] for name in peers)
    label = f"Size with zstd, against the smaller peer, {STACKS[0]}, {GAMES[0]}"
    yield Row(label, ours, peer, "bytes a step", peer / ours, smaller[1], at_least=150)


def by_compression(figures: Figures) -> Iterator[str]:
    yield "| Game | Stack | Compression | Bytes a step | µs to write | µs to read |"
    yield "|---|---|---|---|---|---|"
    for (game, stack), each in figures.items():
        for label, name in (("gzip", LAYOUTS[0]), ("zstd", "zstd"), ("none", "none")):
            numbers = (each[f"bytes {name}"], each[name], each[f"read {name}"])
            yield f"| {game} | {stack} | {label} | {' | '.join(f'{n:,.0f}' for n in numbers)} |"


def draw(figures: Figures, path: Path) -> None:
    from matplotlib.figure import Figure

    rivals = {
        "recorder": "env_major",
        "recorder, zstd": "zstd",
        "RND's way": "rnd env_major",
        "Minari": "minari",
    }
    figure = Figure((9, 3.3), 110, layout="constrained")
    panels = {"": "CPU microseconds a step", "bytes ": "bytes a step"}
    for axes, (prefix, label) in zip(
        figure.subplots(1, 2, sharey=True), panels.items(), strict=True
    ):
        colors = ("#2f6fd0", "#8db4ee", "#8c8c8c", "#cccccc")
        for index, ((name, key), color) in enumerate(zip(rivals.items(), colors, strict=True)):
            values = [figures[game, STACKS[0]][prefix + key] for game in GAMES]
            places = [row + 0.21 * (index - 1.5) for row in range(len(GAMES))]
            bars = axes.barh(places, values, 0.2, color=color, label=None if prefix else name)
            axes.bar_label(bars, fmt="{:,.0f}", padding=3, fontsize=8)
        axes.set(xlabel=label, yticks=range(len(GAMES)), yticklabels=GAMES, ylim=(2.5, -0.5))
        axes.margins(x=0.16)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path)

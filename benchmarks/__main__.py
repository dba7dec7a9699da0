"""Measure us beside the peers, and print the figures of docs/performance.md. It needs Linux."""

import argparse
import importlib.metadata
import os
import platform
import re
from pathlib import Path

from benchmarks import (
    fast_envs,
    growth,
    hooks,
    overhead,
    pixels,
    reading,
    rewriting,
    sb3,
    sharing,
    shuffling,
    steps,
    trainer,
    watching,
    workloads,
)

PARTS = {
    module.__name__.rpartition(".")[2]: module
    for module in (
        hooks,
        sb3,
        watching,
        pixels,
        reading,
        rewriting,
        sharing,
        shuffling,
        steps,
        overhead,
        fast_envs,
        workloads,
        trainer,
        growth,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--chart", type=Path, help="also draw the pixels part into this file")
    arguments = parser.parse_args()
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    names = ("numpy", "h5py", "isal", "zstandard", "gymnasium", "ale-py", "minari", "torch")
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in names)
    print(
        f"{processor[1] if processor else platform.machine()}, {len(os.sched_getaffinity(0))} cores"
    )
    print(f"Python {platform.python_version()}, {versions}\n")
    print("| Work | Ours | Peer | Unit | Result | Goal |\n|---|---|---|---|---|---|", flush=True)
    figures = pixels.measure() if "pixels" in arguments.only else {}
    for name in arguments.only:
        for row in pixels.rows(figures) if name == "pixels" else PARTS[name].rows():
            print(row, flush=True)
    if figures:
        print("", *pixels.by_compression(figures), sep="\n")
        if arguments.chart:
            pixels.draw(figures, arguments.chart)


if __name__ == "__main__":
    main()

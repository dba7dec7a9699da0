"""gym-recording's traces: a manifest, batches in JSON, and their arrays in raw `.bin` files."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from recorder._base.arrays import STORABLE_KINDS, Array
from recorder._data.names import MAX_DEPTH, as_final, check_name
from recorder._formats.sources import (
    NO_STEPS,
    OldEpisode,
    Source,
    beside,
    load_json,
    natural_order,
    reading,
)

MANIFESTS = "openaigym.trace.*.manifest.json"


def find(files: list[Path]) -> list[Source]:
    """Each manifest is one recorder, and becomes one rank."""
    manifests = natural_order(path for path in files if path.match(MANIFESTS))
    return [Source(path=path, rank=rank, read=read) for rank, path in enumerate(manifests)]


def batches_of(manifest: Path) -> list[dict[str, Any]]:
    """The `{first, len, fn}` entries of a manifest."""
    with reading(manifest):
        batches = [dict(batch) for batch in load_json(manifest)["batches"]]
        for batch in batches:
            beside(manifest, batch["fn"])
        return batches


def load_batch(path: Path) -> list[dict[str, Any]]:
    """A batch's episodes as stored. Their arrays are read-only views of the mapped file."""
    mapped: dict[str, Array] = {}

    def resolve(value: dict[str, Any]) -> Any:
        if value.get("__type") != "ndarray":
            return value
        name, offset, shape = value["npyfile"], value["npyoff"], value["shape"]
        if name not in mapped:
            file = beside(path, name)
            mapped[name] = np.memmap(file, mode="r") if file.stat().st_size else np.empty(0, "u1")
        dtype = np.dtype(str(value["dtype"]))
        if dtype.kind not in STORABLE_KINDS or min([offset, *shape]) < 0:
            raise ValueError(f"it has an array of dtype {dtype}, shape {shape} and offset {offset}")
        stop = offset + dtype.itemsize * math.prod(shape)
        if stop > len(mapped[name]):
            raise ValueError(f"it points to byte {stop} of {name}, past the end of its data")
        return mapped[name][offset:stop].view(dtype).reshape(shape)

    with reading(path):
        return [dict(episode) for episode in load_json(path, object_hook=resolve)["episodes"]]


def read(manifest: Path) -> Iterator[OldEpisode | str]:
    """The T + 1 observations become T and a final one."""
    for batch in batches_of(manifest):
        for episode in load_batch(beside(manifest, batch["fn"])):
            steps = len(episode["observations"]) - 1
            if steps < 1:
                yield NO_STEPS
                continue
            tuples: list[str] = []
            columns: dict[str, Iterable[Array]] = {}
            final = {}
            for path, rows in _leaves("observations", episode["observations"], tuples):
                columns[path] = _blocks(rows[:-1])
                final[as_final(path)] = np.asarray(rows[-1])
            tuples += [as_final(path) for path in tuples]
            for name in ("actions", "rewards"):
                columns |= {p: _blocks(rows) for p, rows in _leaves(name, episode[name], tuples)}
            score = float(np.sum(episode["rewards"], dtype=float))
            yield OldEpisode(
                length=steps, score=score, columns=columns, final=final, tuples=tuple(tuples)
            )


def _leaves(path: str, rows: Any, tuples: list[str]) -> Iterator[tuple[str, Any]]:
    """Split per-step values into columns: each an array, or a list of one array per step."""
    if path.count("/") > MAX_DEPTH:
        raise ValueError(f"{path} is nested more than {MAX_DEPTH} levels deep")
    first = rows[0]
    if isinstance(rows, np.ndarray) or isinstance(first, np.ndarray):
        yield path, rows
    elif isinstance(first, dict):
        for key in first:
            check_name(key, path)
            yield from _leaves(f"{path}/{key}", [row[key] for row in rows], tuples)
    elif isinstance(first, list) and not all(isinstance(item, int | float) for item in first):
        tuples.append(path)
        for index in range(len(first)):
            yield from _leaves(f"{path}/{index}", [row[index] for row in rows], tuples)
    else:
        yield path, np.asarray(rows)


def _blocks(rows: Any) -> Iterable[Array]:
    if isinstance(rows, np.ndarray):
        return [rows]
    dtype = np.result_type(*{np.asarray(row).dtype for row in rows})
    return (np.asarray(row, dtype)[None] for row in rows)

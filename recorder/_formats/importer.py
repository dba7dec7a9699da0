"""Recognise an older recorder's files, and write their episodes as a run."""

import itertools
import operator
import zipfile
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import h5py
import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._data.codecs import codec_named
from recorder._data.names import FINAL_OBSERVATION, check_name, check_storable
from recorder._data.packing import Judged, PackedColumn, PackedEpisode, Packer, pack_array
from recorder._data.summary import EpisodeSummary
from recorder._envs.catalog import atari_game, find_spec
from recorder._envs.recipe import Recipe, RndRecipe
from recorder._formats import monitor, pickles, rnd_hdf5, rollouts, traces
from recorder._formats.sources import OldEpisode, Source, natural_order, reading
from recorder._storage.copy.write import new_run
from recorder._storage.header import Header
from recorder._storage.writer import RankWriter

OldFormat = Literal["rnd", "rnd-hdf5", "curiosity", "gym-recording", "rollout", "monitor"]
IMPORTED = "imported"

_FINDERS: dict[OldFormat, Callable[[list[Path]], list[Source]]] = {
    "rnd": pickles.find_rnd,
    "rnd-hdf5": rnd_hdf5.find,
    "curiosity": pickles.find_curiosity,
    "gym-recording": traces.find,
    "rollout": rollouts.find,
    "monitor": monitor.find,
}
_RENAMED: dict[str, tuple[OldFormat, Any]] = {
    **dict.fromkeys((".pk", ".pkl", ".pickle"), ("rnd", pickles.read)),
    **dict.fromkeys((".hdf5", ".h5"), ("rnd-hdf5", rnd_hdf5.read)),
}
_WHAT_WE_IMPORT = (
    "`recorder import` reads the files of older recorders: RND's videos_N.pk and videos_N.hdf5, "
    "large-scale-curiosity's envN_I.pk, a gym-recording or gym Monitor folder with its manifest, "
    "and a Rollout's .mp4 and .json."
)
_COMMIT_EVERY = 64
_CODEC = codec_named("gzip")


_MINARI = "a Minari dataset"


def find_sources(path: Path, wanted: OldFormat | None) -> tuple[OldFormat, list[Source]]:
    """The format of a file or folder, and its files by rank."""
    if not path.exists():
        raise FileNotFoundError(f"{path}: no such file or folder.")
    files = natural_order(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]
    found = {name: _FINDERS[name](files) for name in _FINDERS if wanted in (None, name)}
    found = {name: sources for name, sources in found.items() if sources}
    if len(found) > 1:
        raise InputError(f"{path} has files of {' and '.join(found)}: choose one with --format.")
    for name, sources in found.items():
        return name, sorted(sources, key=operator.attrgetter("rank"))
    if what := foreign_dataset(path):
        raise InputError(f"{path} is {what}, which cannot be imported. {_WHAT_WE_IMPORT}")
    if path.is_file() and path.suffix.lower() in _RENAMED:
        name, read = _RENAMED[path.suffix.lower()]
        return wanted or name, [Source(path=path, rank=0, read=read)]
    raise InputError(f"{path} has no {wanted or 'older'} recording. {_WHAT_WE_IMPORT}")


def import_sources(
    kind: OldFormat, sources: Iterable[Source], out: Path, env_id: str | None
) -> Generator[str]:
    """Write the run `out`, which appears only once this is exhausted.

    Yields `IMPORTED` for each episode, or the kind of one that is skipped.
    """
    recipe = _recipe(kind, env_id)
    with new_run(out) as folder:
        for rank, group in itertools.groupby(sources, operator.attrgetter("rank")):
            yield from _import_rank(folder, rank, list(group), kind, recipe)


def _recipe(kind: OldFormat, env_id: str | None) -> Recipe:
    if kind != "rnd":
        return Recipe(id=env_id, missing=f"{kind} recordings hold nothing to replay from")
    if env_id is None:
        return Recipe(missing="RND's files do not name their game; import them again with --env")
    if not atari_game(find_spec(env_id)):
        raise InputError(f"--env is {env_id}, expected an Atari id such as ALE/Pitfall-v5.")
    return RndRecipe(id=env_id, fps=15)


def _import_rank(
    folder: Path, rank: int, sources: list[Source], kind: str, recipe: Recipe
) -> Iterator[str]:
    first = sources[0]
    if logged_id := first.metadata.get("env_info", {}).get("env_id"):
        recipe = replace(recipe, id=recipe.id or logged_id)
    metadata = {"run_id": kind, "imported_from": kind, "env_recipe": recipe.as_stored()}
    metadata |= first.metadata
    started = first.start_time or first.path.stat().st_mtime
    header = Header(rank=rank, num_envs=1, start_time=started, metadata=metadata)
    steps = Counter[int]()
    with closing(RankWriter(folder, header, resume=False)) as writer:
        for source in sources:
            modified = source.path.stat().st_mtime
            with reading(source.path):
                for old in source.read(source.path):
                    if isinstance(old, str):
                        yield old
                        continue
                    summary = _summarise(old, steps, modified)
                    writer.add(Judged([replace(summary, rank=rank)], {0: _pack(old, writer)}, {}))
                    if summary.env >= writer.header.num_envs:
                        writer.amend_header(num_envs=summary.env + 1)
                    if writer.kept % _COMMIT_EVERY == 0:
                        writer.commit()
                        writer.sync_if_due()
                    yield IMPORTED


def _summarise(old: OldEpisode, steps: Counter[int], modified: float) -> EpisodeSummary:
    """The older files hold only kept episodes, so `start_step` counts only the rows of those."""
    env, length = operator.index(old.env), operator.index(old.length)
    rooms = [operator.index(np.int64(room)) for room in old.rooms]
    if not (0 <= env < 2**20 and 0 < length < 2**40):
        raise InputError(f"an episode has env {env} and length {length}")
    start, steps[env] = steps[env], steps[env] + length
    return EpisodeSummary(
        env=env,
        length=length,
        score=float(old.score),
        rooms=frozenset(rooms),
        start_step=start,
        end_time=modified if old.end_time is None else float(old.end_time),
        reason=IMPORTED,
        room_steps=dict.fromkeys(rooms, start + length - 1),
    )


def _pack(old: OldEpisode, writer: RankWriter) -> PackedEpisode:
    columns = {}
    for path, blocks in old.columns.items():
        for name in path.split("/"):
            check_name(name, "an episode")
        if path.partition("/")[0] == FINAL_OBSERVATION:
            raise InputError(f"an episode has a column {path!r}, a name that our format reserves")
        columns[path] = _pack_column(path, blocks, old.length, writer)
    for path, array in old.final.items():
        check_storable(array.dtype, array.shape, path)
        columns[path] = pack_array(array, _CODEC, writer.store)
    return PackedEpisode(columns, old.tuples, old.info)


def _pack_column(
    path: str, blocks: Iterable[Array], length: int, writer: RankWriter
) -> PackedColumn:
    packer, form, rows = None, None, 0
    for block in blocks:
        if packer is None:
            check_storable(block.dtype, block.shape[1:], path)
            form = (block.dtype, block.shape[1:])
            packer = Packer(*form, _CODEC, writer.store)
        if form != (block.dtype, block.shape[1:]):
            raise InputError(f"the rows of {path} differ in dtype or shape")
        packer.append(block)
        rows += len(block)
    if packer is None or rows != length:
        raise InputError(f"{path} has {rows} rows in an episode of {length} steps")
    return packer.finish()


def foreign_dataset(path: Path) -> str | None:
    """What a file or folder is, in a phrase, if it is of Minari, D4RL or Stable-Baselines3."""
    if path.is_dir():
        if any((folder / "main_data.hdf5").is_file() for folder in (path, path / "data")):
            return _MINARI
        return "a folder of Stable-Baselines3's logs" if any(path.glob("*monitor.csv")) else None
    if path.name.endswith("monitor.csv"):
        return "a log of Stable-Baselines3's Monitor"
    with suppress(OSError, RuntimeError, ValueError, zipfile.BadZipFile):
        return _by_contents(path)
    return None


def _by_contents(path: Path) -> str | None:
    if h5py.is_hdf5(path):
        with h5py.File(path, "r", locking=False) as file:
            names = set(file)
        if "episode_0" in names:
            return _MINARI
        return "a D4RL dataset" if {"observations", "actions", "terminals"} <= names else None
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            is_model = "_stable_baselines3_version" in archive.namelist()
        return "a model of Stable-Baselines3" if is_model else None
    with path.open("rb") as pickled:  # a pickle begins with the module of its class
        is_theirs = b"stable_baselines3" in pickled.read(64)
    return "a replay buffer or another object of Stable-Baselines3" if is_theirs else None

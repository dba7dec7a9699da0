"""Turn a stored episode back into what the writer takes: whole, or without some columns."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from recorder._base.errors import FormatError, InputError, logger
from recorder._data.codecs import DIGEST_DTYPES, codec_named, observation_digest
from recorder._data.footage import FILM_BYTES, FILM_ENDS, SCENE, pack_bytes
from recorder._data.names import (
    FINAL_DIGEST,
    FINAL_OBSERVATION,
    OBSERVATION_DIGEST,
    as_final,
    find_column,
    mask_path,
    under,
)
from recorder._data.packing import PackedColumn, PackedEpisode, Packer, pack_array
from recorder._data.spill import ChunkStore
from recorder._storage.columns import FetchedRows, fetch_rows
from recorder._storage.copy.whole import origin_of, shareable, shareable_json
from recorder._storage.hdf5 import read_attribute
from recorder._storage.stored_episode import ORIGIN, StoredEpisode

_CHUNKS_AT_ONCE = 8
_WRITTEN_ANEW = ("reason", "info", "adler32", "tuples", "stats", "firsts")
"""The text attributes that the writer makes itself. Any other is carried over as it is."""


def repack(episode: StoredEpisode, store: ChunkStore, drop: Sequence[str]) -> PackedEpisode:
    """The episode without the columns in `drop`, checked on the way.

    Dropped observations leave checksums behind, so that a replay can still be compared.
    """
    dropped = dropped_paths(episode, drop)
    unseen = dropped_observations(episode, drop)
    columns = {p: _column(episode, p, store) for p in episode.columns if p not in dropped}
    gone = {*dropped, *map(as_final, unseen)}
    for path, array in episode.final_leaves().items():
        if path not in gone:
            columns[path] = pack_array(array, codec_named(_layout(episode, path).codec), store)
    info: Any = episode.with_group(lambda group: read_attribute(group, "info").decode())
    info = shareable_json(info) or info
    if unseen:
        columns[OBSERVATION_DIGEST], facts = _digests(episode, unseen, store)
        info = shareable(episode.info) | facts
    tuples = [path for path in episode.contents.tuples if _is_whole(path, gone, list(columns))]
    attributes = {ORIGIN: origin_of(episode.path, episode.header, episode.number)}
    attributes |= episode.with_group(_other_attributes)
    for name in attributes.keys() & {"reset", ORIGIN}:
        attributes[name] = shareable_json(attributes[name]) or attributes[name]
    if episode.has_film:
        columns[FILM_BYTES] = pack_bytes(episode.film_part(FILM_BYTES).tobytes(), store)
        columns[FILM_ENDS] = pack_array(episode.film_part(FILM_ENDS), codec_named("gzip"), store)
    if not (scene := _scene(episode)):
        attributes.pop(SCENE, None)
    return PackedEpisode(columns, tuple(tuples), info, attributes, scene=scene)


_last_scene: dict[tuple[Path, str], tuple[str, bytes]] = {}
"""The episodes of a file share their scene, which may be far larger than they are."""


def _scene(episode: StoredEpisode) -> tuple[str, bytes] | None:
    """The name and the file of an episode's scene. A damaged one costs only the picture."""
    if not episode.scene:
        return None
    name = str(episode.scene.get("name"))
    if (key := (episode.path, name)) not in _last_scene:
        _last_scene.clear()
        try:
            _last_scene[key] = name, episode.scene_file()
        except FormatError as error:
            logger.warning("The copy of episode %s has no scene. %s", episode.summary.id, error)
    return _last_scene.get(key)


def dropped_paths(episode: StoredEpisode, drop: Sequence[str]) -> list[str]:
    """The episode's arrays at or below these names, with the masks that belong to them."""
    names = [each for name in drop for each in (name, mask_path(name))]
    return [path for path in episode.columns if any(under([path], name) for name in names)]


def dropped_observations(episode: StoredEpisode, drop: Sequence[str]) -> list[str]:
    """Those of `dropped_paths` that are observations."""
    name = find_column("observations", episode.columns)
    return under(dropped_paths(episode, drop), name) if name else []


def _column(episode: StoredEpisode, path: str, store: ChunkStore) -> PackedColumn:
    """A column in the chunks that it has. One that we did not compress is packed anew."""
    layout, (dtype, row_shape) = _layout(episode, path), episode.types[path]
    if layout.codec:
        chunks, is_ours = [], True
        for block in episode.stored_blocks(path, _CHUNKS_AT_ONCE * layout.chunk_rows):
            chunks += [store.hold(chunk) for _, chunk in block.data]
            is_ours &= not any(is_raw for is_raw, _ in block.data)
        if is_ours:
            shape, checksum = (len(episode), *row_shape), episode.contents.checksums[path]
            return PackedColumn(dtype, shape, layout.chunk_rows, chunks, checksum, layout.codec)
    packer = Packer(dtype, row_shape, codec_named(layout.codec), store)
    for leaves in episode.blocks(path):
        packer.append(leaves[path])
    return packer.finish()


def _layout(episode: StoredEpisode, path: str) -> FetchedRows:
    """No rows of an array, but its codec and the size of its chunks."""
    return episode.with_group(lambda group: fetch_rows(group, path, 0, 0))


def _digests(
    episode: StoredEpisode, paths: list[str], store: ChunkStore
) -> tuple[PackedColumn, dict[str, Any]]:
    """The column of checksums for these parts of the observations, and what the info needs."""
    if OBSERVATION_DIGEST in episode:
        raise InputError(
            f"Episode {episode.summary.id} has lost a part of its observations already: "
            "copy from the original run, and drop all the parts at once."
        )
    digests = [
        observation_digest({path: np.asarray(block[path][row]) for path in paths})
        for block in episode.blocks(paths[0].partition("/")[0])
        for row in range(len(block[paths[0]]))
    ]
    dtypes = {path: episode.types[path].dtype for path in paths}
    names = {path: "U" if dtype.kind == "U" else dtype.str for path, dtype in dtypes.items()}
    facts: dict[str, Any] = {
        DIGEST_DTYPES: {as_final(p).removeprefix(FINAL_OBSERVATION): names[p] for p in paths}
    }
    final = episode.final_leaves()
    if all(as_final(path) in final for path in paths):
        last = {path: final[as_final(path)].astype(names[path]) for path in paths}
        facts[FINAL_DIGEST] = observation_digest(last)
    return pack_array(np.array(digests, np.uint32), codec_named("gzip"), store), facts


def _is_whole(level: str, gone: set[str], kept: list[str]) -> bool:
    """Whether a tuple still has all its items. Otherwise it reads as a dict, by index."""
    depth = level.count("/") + 2
    items = {"/".join(path.split("/")[:depth]) for path in under(gone, level)}
    return all(under(kept, item) for item in items)


def _other_attributes(group: Any) -> dict[str, str]:
    names = [name for name in h5py.Group(group).attrs if name not in _WRITTEN_ANEW]
    values = {name: read_attribute(group, name) for name in names}
    return {name: value.decode() for name, value in values.items() if isinstance(value, bytes)}

"""Recognise the files that people try to import, but that no older recorder wrote."""

import zipfile
from contextlib import suppress
from pathlib import Path

import h5py

_MINARI = "a Minari dataset"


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

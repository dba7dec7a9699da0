"""gym's `load_results`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from recorder._base.errors import InputError, logger
from recorder._formats import monitor
from recorder._storage.file_format import files_in
from recorder._storage.run_index import open_index


def load_results(training_dir: str | os.PathLike[str]) -> dict[str, Any] | None:
    """Merge the episodes of a Monitor folder, or of a run, by time. None if there is neither."""
    folder = Path(training_dir)
    logs = _logs(folder) if folder.is_dir() else []
    if not logs:
        logger.error("%s is no folder with Monitor manifests or recorder files.", folder)
        return None
    env_info = logs[0].env_info
    for log in logs:
        if not {"env_id", "gym_version"} <= log.env_info.keys():
            raise InputError(f"{log.manifest}: its env_info lacks env_id or gym_version.")
        if log.env_info != env_info:
            raise InputError(
                f"{log.manifest} has env_info {log.env_info}, but {logs[0].manifest.name} has "
                f"{env_info}: give each env its own folder."
            )
    rows = [(source, *episode) for source, log in enumerate(logs) for episode in log.episodes]
    rows.sort(key=lambda row: row[1])
    names = ("data_sources", *monitor.STATS_LISTS)
    lists: dict[str, Any] = {name: [row[i] for row in rows] for i, name in enumerate(names)}
    if not any(lists["episode_types"]):
        lists["episode_types"] = None
    starts = [log.started for log in logs if log.episodes]

    def joined(path: Path) -> str:
        return os.path.join(training_dir, path.name)

    return {
        "manifests": [joined(log.manifest) for log in logs],
        "env_info": env_info,
        **lists,
        "initial_reset_timestamps": starts,
        "initial_reset_timestamp": min(filter(None, starts), default=0),
        "videos": [(joined(video), joined(meta)) for log in logs for video, meta in log.videos],
    }


def _logs(folder: Path) -> list[monitor.MonitorLog]:
    if manifests := monitor.manifests_among(folder.iterdir()):
        return [monitor.load_log(manifest) for manifest in manifests]
    if not files_in(folder):
        return []
    run = open_index(folder)
    rows = np.arange(len(run.table))
    logs = [log for rank in run.files for log in monitor.logs_of(run, rank, rows)]
    if (
        len({log.env_info.get("env_id") for log in logs}) > 1
        and "imported_from" not in run.metadata
    ):
        logger.warning("%s has several envs, but env_info names only the first.", folder)
        return [replace(log, env_info=logs[0].env_info) for log in logs]
    return logs

"""The recorders of random-network-distillation and large-scale-curiosity."""

import copy
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError, logger
from recorder._base.launcher import launcher_place
from recorder._data.summary import EpisodeEnd, KeepRule
from recorder._recording.recorder import DroppingRecorder, Recorder
from recorder._recording.rules import Novelty
from recorder._recording.run_recorder import TAKEN_IN

Directory = str | os.PathLike[str] | None


class RNDRecorder:
    """RND's `Recorder`: the same call, the same episodes kept, the same counters."""

    def __init__(
        self, nenvs: int, score_multiple: float | None = 1, *, directory: Directory = None
    ) -> None:
        keep = Novelty(score_multiple=score_multiple, always_rooms=[15])
        self._nenvs = nenvs
        self._recorder = _open(directory, nenvs, keep)

    @property
    def total_episodes(self) -> int:
        """Episodes that this rank has finished."""
        return self._recorder.total_episodes

    @property
    def worthy_episodes(self) -> int:
        """How many of them were kept."""
        return self._recorder.kept_episodes

    def record(self, bufs: Mapping[str, Any], infos: Sequence[Mapping[int, Any]]) -> None:
        """Record `[nenvs, nsteps, ...]` buffers.

        `infos[i]` maps the first column of env i's next episode to the finished one's info,
        which has its score `r` and its rooms `places`.
        """
        if len(infos) != self._nenvs:
            raise InputError(f"infos has {len(infos)} items, expected {self._nenvs}: one per env.")
        ends = [
            EpisodeEnd(
                env=env,
                stop=stop,
                score=_needed(info, "r", f"infos[{env}][{stop}]"),
                rooms=_needed(info, "places", f"infos[{env}][{stop}]"),
                info={**info, "env_id": env},
            )
            for env, finished in enumerate(infos)
            for stop, info in finished.items()
        ]
        self._recorder.record(bufs, layout="env_major", ends=ends)

    def close(self) -> None:
        """Optional: the same happens at exit."""
        self._recorder.close()


class LumpRecorder:
    """large-scale-curiosity's `Recorder`. It stores `acs`, `int_rew` and `ext_rew`."""

    def __init__(
        self, nenvs: int, nlumps: int, *, directory: Directory = None, keep: KeepRule | None = None
    ) -> None:
        if nlumps < 1 or nenvs % nlumps:
            raise InputError(f"nenvs is {nenvs}, expected a multiple of nlumps, which is {nlumps}.")
        self._nlumps, self._size = nlumps, nenvs // nlumps
        self._actions: dict[int, Array] = {}
        """By lump, the actions whose results the next call brings."""
        self._running: dict[int, dict[str, Any]] = {}
        """By env, the info so far of an episode that has had a result."""
        self._recorder = _open(
            directory, nenvs, keep or (lambda summary: self.episode_worth_saving(summary.env))
        )

    def episode_worth_saving(self, i: int) -> bool:
        """Without `keep`: whether to keep env i's episode. Subclasses may override it."""
        return i == 0 and launcher_place().rank == 0

    def record(
        self, timestep: int, lump: int, acs: Any, infos: Any, int_rew: Any, ext_rew: Any, news: Any
    ) -> None:
        """Record one lump's step. `acs` were just chosen; the rest is the result of the last."""
        if not 0 <= lump < self._nlumps:
            raise InputError(f"lump is {lump}, expected 0 to {self._nlumps - 1}.")
        actions = np.asarray(acs).copy()
        has_results = timestep > 0 and lump in self._actions
        given = {"acs": actions, **({"infos": infos, "news": news} if has_results else {})}
        for name, values in given.items():
            if len(values) != self._size:
                raise InputError(
                    f"{name} has {len(values)} items, expected {self._size}: those of one lump."
                )
        if not has_results:
            self._actions[lump] = actions
            return
        first_env, running, ends = lump * self._size, dict(self._running), []
        for index, (info, done) in enumerate(zip(infos, news, strict=True)):
            env = first_env + index
            if env not in running:
                state = info.get("random_state")
                running[env] = {} if state is None else {"random_state": copy.deepcopy(state)}
            if done:
                episode = _needed(info, "episode", f"infos[{index}]")
                score, length = (_needed(episode, k, f"infos[{index}]['episode']") for k in "rl")
                whole = {**running.pop(env), "ret": score, "len": length}
                ends.append(EpisodeEnd(env=index, score=score, info=whole))
        row = {"acs": self._actions[lump], "int_rew": int_rew, "ext_rew": ext_rew}
        try:
            self._recorder.record_step(row, ends=ends, first_env=first_env)
        except Exception as error:
            if TAKEN_IN in getattr(error, "__notes__", ()):  # unlike a bad call
                self._actions[lump], self._running = actions, running
            raise
        self._actions[lump], self._running = actions, running

    def close(self) -> None:
        """Optional: the same happens at exit."""
        self._recorder.close()


def _needed(info: Mapping[str, Any], key: str, where: str) -> Any:
    if key not in info:
        raise InputError(f"{where} has the keys {list(info)}, expected {key!r} too: add it.")
    return info[key]


def _open(directory: Directory, num_envs: int, keep: KeepRule) -> Recorder:
    """The originals append to what the log folder has, so this resumes."""
    folder = directory or os.environ.get("OPENAI_LOGDIR") or _new_folder()
    logger.info("Recording to %s", folder)
    ranks = launcher_place().size  # the originals take all tasks of srun for one job
    return DroppingRecorder(folder, num_envs, keep=keep, resume=True, num_ranks=ranks)


def _new_folder() -> Path:
    """The ranks of a host agree on the name without talking: it is their parent process's."""
    if launcher_place().size <= 1:
        return Path("runs") / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    name = f"job-{os.getppid()}"
    with suppress(OSError):  # Linux tells when it started, which sets apart a reused process id
        name += "-" + Path(f"/proc/{os.getppid()}/stat").read_text().rpartition(")")[2].split()[19]
    return Path("runs") / name

"""`wrap`: record any env with one line, within a fixed size and without ever ending training."""

import importlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import gymnasium

from recorder._base.errors import InputError, whole_number
from recorder._data.summary import KeepRule
from recorder._envs.describe import inner_layers, layers
from recorder._envs.games import game_layers, kind_of_game
from recorder._envs.watching import Unrecorded, is_watching
from recorder._recording.envs.camera import CameraPlan
from recorder._recording.envs.columns import ColumnMaker
from recorder._recording.envs.recording import EnvOptions
from recorder._recording.envs.wrappers import Wrapped, WrappedEnv, WrappedVectorEnv
from recorder._recording.settings import Settings
from recorder._storage.file_format import EVALUATION
from recorder._storage.header import OWN_CLOCK, TRAINING_CLOCK


def wrap(
    env: Any,
    directory: str | os.PathLike[str],
    *,
    keep: KeepRule | Sequence[KeepRule] | None = None,
    max_size: int | str | None = "auto",
    on_error: Literal["warn", "raise"] = "warn",
    evaluation: bool = False,
    outcomes: bool = True,
    info_keys: Sequence[str] = (),
    columns: ColumnMaker | None = None,
    observations: bool = True,
    scene: Any = None,
    film: bool | float = False,
    autoreset_mode: Any = None,
    rows_from: int | None = None,
    stats: Mapping[str, tuple[str, str]] | None = None,
    track: Sequence[str] = (),
    metadata: Mapping[str, Any] | None = None,
    resume: bool = False,
    rank: int | None = None,
    compression: Literal["gzip", "zstd"] | None = "gzip",
    keep_unfinished: bool = False,
    fsync: bool = False,
) -> Any:
    """Record a single or a vector env. The result returns just what the env returns.

    Put it directly around `gymnasium.make(...)`. All envs that are wrapped into one folder, in any
    process of one launch, make one run with one filter and one count of steps.

    Args:
        env: A Gymnasium env, a vector env, or a PettingZoo env, whose games become the episodes.
        directory: The run folder. Each process writes one file in it.
        keep: From an `EpisodeSummary` to a bool, or to a reason; or a list of such rules. By
            default `Novelty(score_digits=1)`, `Best(10)` and `NonFinite()`, with first visits
            and the first episode in which each outcome is above zero.
        max_size: The most that the run's files may take, in bytes or as a text such as "2GB".
            None is no limit. "auto" is 5 GB under the default rule, and else no limit.
        on_error: With "warn", a fault of recording is logged once and never reaches the caller.
        evaluation: Record into `directory/evaluation`, by the steps of the training envs. Without
            a `max_size` of its own, the env takes on theirs.
        outcomes: Make stats such as `final.is_success` and `sum.reward_ctrl` of the infos.
        info_keys: Each is stored as `infos/<key>`, and `infos/_<key>` says where it was given.
        columns: From the observation and info that a step led to, to a dict of more columns.
            Around a vector env, it deals in `[envs, ...]` batches.
        observations: If false, a checksum is stored in the place of each observation.
        scene: A MuJoCo XML file or `MjSpec`, in which videos show the column `qpos`. Gymnasium's
            MuJoCo envs store both by themselves, unless this is False.
        film: Store what the env renders in some episodes, for 1% of the time or for this share.
        autoreset_mode: Needed only for a vector env that does not state its own.
        rows_from: Of a vector env, hold and keep the rows of only the first so many envs. All envs
            have summaries, but `keep` is asked only about these.
        stats: Numbers for every summary, such as `{"bonus": ("intrinsic_rewards", "sum")}`.
        track: Columns whose values are places or events. First visits to them are noted.
        metadata: Stored with this launch. Envs that play side by side may differ in it.
        resume: Carry on the run of an earlier launch. Without this, its folder is refused, unless
            Slurm or torchrun has restarted the job.
        rank: The number of the file that this process takes, if that is free.
        compression: "gzip", which any HDF5 reader knows; "zstd", which is smaller; or None.
        keep_unfinished: Keep every episode that is still running at `close()`.
        fsync: Wait for the disk at every commit. Without it, power loss costs at most what the
            last ten seconds kept.

    >>> from recorder import open_run
    >>> with wrap(gymnasium.make("CartPole-v1"), "runs/cartpole") as env:
    ...     _ = env.reset(seed=0)
    ...     while not env.step(0)[2]:
    ...         pass
    >>> open_run("runs/cartpole")[0].summary.job_step
    11
    """
    if is_watching.get():
        if kind_of_game(env):
            return _game_wrappers().unrecorded(env)
        return Unrecorded(env) if _is_single(env) else env
    settings = Settings.checked(
        Path(directory, EVALUATION) if evaluation else directory,
        keep=keep,
        max_size=max_size,
        stats=stats,
        track=track,
        compression=compression,
        fsync=fsync,
        rank=rank,
        metadata=metadata,
        resume=resume,
        on_error=on_error,
        clock=TRAINING_CLOCK if evaluation else OWN_CLOCK,
        has_outcomes=outcomes,
    )
    cameras = CameraPlan.checked(scene, film, env, settings)
    options = EnvOptions(
        settings, outcomes, info_keys, columns, observations, keep_unfinished, cameras
    )
    if rows_from is not None and (rows_from := whole_number(rows_from, "rows_from")) < 1:
        raise InputError(
            f"rows_from is {rows_from}, expected 1 or more. To keep none, pass keep=[]."
        )
    if _is_wrapped(env):
        raise InputError("env is recorded by wrap already, so its steps would count twice.")
    if not (_is_single(env) or kind_of_game(env)):
        return WrappedVectorEnv(env, options, autoreset_mode, rows_from)
    for name, value in (("autoreset_mode", autoreset_mode), ("rows_from", rows_from)):
        if value is not None:
            raise TypeError(f"{name} is for a vector env, and env is a single one: drop it.")
    return _game_wrappers().wrapped(env, options) if kind_of_game(env) else WrappedEnv(env, options)


def _game_wrappers() -> ModuleType:
    """It is loaded only for a PettingZoo env, since it imports that package."""
    return importlib.import_module("recorder._recording.envs.game_wrappers")


def _is_wrapped(env: Any) -> bool:
    if kind_of_game(env):
        return any(isinstance(layer, Wrapped) for layer in game_layers(env))
    if not isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
        return False
    is_outside = any(isinstance(layer, WrappedEnv | WrappedVectorEnv) for layer in layers(env))
    return is_outside or WrappedEnv.__name__ in inner_layers(env)


def _is_single(env: Any) -> bool:
    """Isaac Lab and ManiSkill have batches of envs that are no `VectorEnv`."""
    if not isinstance(env, gymnasium.Env):
        return False
    base = env.unwrapped
    is_batch = hasattr(base, "single_action_space") and getattr(base, "num_envs", 1) > 1
    return not (is_batch or getattr(base, "is_vector_env", False))

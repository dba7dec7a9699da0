"""`wrap`: record any env with one line, within a fixed size and without ever ending training."""

import os
import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import gymnasium

from recorder._base.errors import InputError
from recorder._data.codecs import codec_named
from recorder._data.names import OUTCOME
from recorder._data.summary import KeepRule
from recorder._envs.describe import inner_layers, layers
from recorder._recording.buffers.totals.stats import parse_stats
from recorder._recording.buffers.totals.tracking import parse_track
from recorder._recording.judge import rules_for
from recorder._recording.keeper import Options
from recorder._recording.rules import OUR_RULES, Best, FirstOutcome, FirstVisit, NonFinite, Novelty
from recorder._recording.shared import Settings
from recorder._recording.size_limit import parse_max_size
from recorder._recording.wrapped_envs import WrappedEnv, WrappedVectorEnv
from recorder._storage.file_format import EVALUATION


class _Unstated(str):
    """A default that can be told from the same text if the caller passed it."""


_DEFAULT_SIZE = _Unstated("5GB")


def wrap(
    env: Any,
    directory: str | os.PathLike[str],
    *,
    max_size: int | str | None = _DEFAULT_SIZE,
    on_error: Literal["warn", "raise"] = "warn",
    evaluation: bool = False,
    outcomes: bool = True,
    **options: Any,
) -> Any:
    """Record a single or a vector env. The result returns just what the env returns.

    Put it directly around `gymnasium.make(...)`. All envs that are wrapped into one folder, in any
    process and in any launch, make one run with one filter and one count of steps.

    Args:
        env: A Gymnasium env, or a vector env.
        directory: The run folder. If it holds a run, recording carries on after it.
        max_size: The most that the run's files may take, in bytes or as a text. None is no limit.
        on_error: With "warn", a fault of recording is logged once and never reaches the caller.
        evaluation: Record into `directory/evaluation`, by the steps of the training envs. Without
            a `max_size` of its own, the env takes on theirs.
        outcomes: Make stats such as `final.is_success` of each episode's last info.
        options: Those of `RecordEnv`, `RecordEpisodes` and `Recorder`, such as `info_keys`,
            `columns`, `stats`, `track` and `keep`. By default `keep` is `Novelty(score_digits=1)`,
            `Best(10)` and `NonFinite()`, with `FirstVisit()` if anything is tracked. It also
            keeps the first episode in which each outcome is above zero.

    >>> from recorder import open_run
    >>> with wrap(gymnasium.make("CartPole-v1"), "runs/cartpole") as env:
    ...     _ = env.reset(seed=0)
    ...     while not env.step(0)[2]:
    ...         pass
    >>> open_run("runs/cartpole")[0].summary.job_step
    11
    """
    if on_error not in ("warn", "raise"):
        raise InputError(f'on_error is {on_error!r}, expected "warn" or "raise".')
    is_single = _is_single(env)
    if _is_wrapped(env):
        raise InputError("env is recorded by wrap already, so its steps would count twice.")
    names = ["info_keys", "columns", "observations", *["autoreset_mode"] * (not is_single)]
    of_wrapper = {name: options.pop(name) for name in names if name in options}
    checked = replace(Options(**options), max_size=parse_max_size(max_size), resume=True)
    codec_named(checked.compression)
    folder, rules = Path(directory).expanduser().absolute(), _rules(checked, outcomes=outcomes)
    likeness = (
        repr((replace(checked, keep=None), on_error, outcomes, of_wrapper.get("info_keys"))),
        *(pickle.dumps(rule) if type(rule) in OUR_RULES else None for rule in rules),
    )
    settings = Settings(
        folder=folder / EVALUATION if evaluation else folder,
        options=replace(checked, keep=None),
        rules=rules,
        forgives=on_error == "warn",
        is_evaluation=evaluation,
        inherits_size=evaluation and max_size is _DEFAULT_SIZE,
        has_outcomes=outcomes,
        key=(folder.resolve(), evaluation, likeness),
    )
    return (WrappedEnv if is_single else WrappedVectorEnv)(env, settings, **of_wrapper)


def _is_wrapped(env: Any) -> bool:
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


def _rules(options: Options, *, outcomes: bool) -> list[KeepRule]:
    keep, track = options.keep, parse_track(options.track)
    if keep is None:
        keep = [Novelty(score_digits=1), Best(10), NonFinite(), *[FirstVisit()] * bool(track)]
        keep.append(FirstOutcome())
    rules = keep if isinstance(keep, list | tuple) else [keep]
    ranked = [rule.by for rule in rules if isinstance(rule, Best) and rule.by.startswith(OUTCOME)]
    return rules_for(rules, [*parse_stats(options.stats), *ranked * outcomes], track)

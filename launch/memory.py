"""Refuse settings that cannot fit in memory, and name them when memory runs out all the same."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from launch.config import Config
from recorder._base.errors import InputError
from recorder._envs.catalog import AnyEnv

_BUFFER_BYTES = 25  # of a row's reward, flag, room and seed


class OutOfMemory(InputError):
    """The job needs more memory than there is. The message names the settings to lower."""


def check_memory(config: Config, env: AnyEnv, agent_row_bytes: float, local_ranks: int) -> None:
    """Raise if the ranks of this host are sure to need more than all of its memory.

    The estimate leaves much out, the envs too, so that it never refuses a job that would fit.
    """
    row_bytes = _BUFFER_BYTES + agent_row_bytes
    for space in (env.observation_space, env.action_space):
        row_bytes += np.zeros(space.shape or (), space.dtype).nbytes
    needed = local_ranks * config.num_envs * config.rollout_steps * row_bytes
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > installed:
        ranks = f"its {local_ranks} ranks need" if local_ranks > 1 else "the job needs"
        raise OutOfMemory(
            f"This host has {installed / 2**30:,.1f} GiB of memory, and {ranks} at least "
            f"{needed / 2**30:,.1f} GiB. {_advice(config)}"
        )


@contextmanager
def explaining_memory(config: Config) -> Iterator[None]:
    """Turn a failed allocation, on a GPU too, into OutOfMemory."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        # torch has no type of its own for this on the CPU.
        is_torchs = "can't allocate memory" in cause or "out of memory" in cause
        if not (isinstance(error, MemoryError) or is_torchs):
            raise
        cause = f" ({cause})" if cause else ""
        raise OutOfMemory(f"Memory ran out{cause}. {_advice(config)}") from error


def _advice(config: Config) -> str:
    advice = f"Lower num_envs ({config.num_envs:,}) or rollout_steps ({config.rollout_steps:,})"
    if config.policy == "random":
        return f"{advice}."
    return f"{advice}, or raise minibatches ({config.minibatches:,})."

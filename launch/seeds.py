"""The random streams of a job, which must never overlap."""

from enum import IntEnum


class Use(IntEnum):
    """What a stream is for. Evaluation has its own, so that it plays no episode of the training."""

    ENVS = 0
    AGENT = 1
    WARM_UP = 2
    EVALUATED_ENVS = 3
    EVALUATED_AGENT = 4


def stream(use: Use, seed: int, rank: int, attempt: int = 0) -> list[int]:
    """The seed of one random stream, which no other use, seed, rank or attempt shares."""
    # numpy runs a stream's 32-bit words together, so the seed always takes two of them.
    high, low = divmod(seed, 2**32)
    return [use.value, attempt, rank, high, low]

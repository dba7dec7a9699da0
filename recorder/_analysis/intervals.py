"""How sure the mean of a few runs is: the 95% interval by Student's t."""

import math
from collections.abc import Sequence

import numpy as np

_LEVEL, _FEWEST_RUNS = 0.95, 3


def interval(values: Sequence[float]) -> tuple[float, float] | None:
    """The bounds around the mean; None for too few values, or if one is not finite.

    >>> [round(bound, 2) for bound in interval([1, 2, 3])]
    [-0.48, 4.48]
    """
    count = len(values)
    if count < _FEWEST_RUNS or not np.isfinite(values).all():
        return None
    mean, reach = np.mean(values), critical_t(count - 1) * np.std(values, ddof=1) / math.sqrt(count)
    return float(mean - reach), float(mean + reach)


def critical_t(degrees: int) -> float:
    """The t that 95% of Student's distribution lies within.

    With t = sqrt(degrees) * tan(angle), the angle's density is a power of its cosine.
    """
    angles = np.linspace(0, math.pi / 2, 20_001)
    density = np.cos((angles[1:] + angles[:-1]) / 2) ** (degrees - 1)
    shares = np.concatenate([[0], np.cumsum(density)]) / density.sum()
    return math.sqrt(degrees) * math.tan(np.interp(_LEVEL, shares, angles))

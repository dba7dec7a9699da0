"""How an episode ended, in the two flags that a learner needs."""

from recorder._data.summary import EpisodeSummary


def flags_of(summary: EpisodeSummary) -> tuple[bool, bool] | None:
    """`terminated` and `truncated`; None if the recorder was told neither.

    An episode that has ended is at least one of them, so either settles the other. One that was
    cut short counts as truncated.

    >>> flags_of(EpisodeSummary(terminated=False)), flags_of(EpisodeSummary())
    ((False, True), None)
    """
    terminated = summary.terminated
    if terminated is None:
        if summary.truncated is None and not summary.cut_short:
            return None
        terminated = not (summary.truncated or summary.cut_short)
    return terminated, summary.truncated or not terminated

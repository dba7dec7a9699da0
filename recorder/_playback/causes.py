"""Say why a replay most likely differs from the stored episode."""

import numpy as np

from recorder._playback.comparing import Difference, RewardDifference
from recorder._storage.header import library_versions
from recorder._storage.stored_episode import StoredEpisode

NOT_DETERMINISTIC = (
    "two replays differ from each other too, so the env draws on something that a reset does not "
    "set, such as a global generator or the clock"
)
_REMEMBERS = "the env or a wrapper remembers earlier episodes, which a replay does not play"


def likely_cause(difference: Difference) -> str:
    """What best explains `difference`, judging by its step and its two values."""
    if difference.stored is not None:
        found, stored = np.asarray(difference.found), np.asarray(difference.stored)
        if difference.found is None or found.size != stored.size:
            return "what is stored has another form, so it was preprocessed outside the env"
        if found.dtype.kind in "biuf" and stored.dtype.kind in "biuf":
            found, stored = found.ravel(), stored.ravel()
            if stored.dtype.kind == "f" and np.allclose(found, stored, rtol=1e-5, atol=1e-9):
                return "the values differ only by rounding, as on another machine or library"
        if isinstance(difference, RewardDifference):
            return "the rewards were clipped, scaled or shaped outside the env before recording"
    if difference.step == 0:
        return f"{_REMEMBERS}; or the observations were changed outside the env before recording"
    return f"{_REMEMBERS}; or the env got other actions than the stored ones"


def version_drift(episode: StoredEpisode) -> list[str]:
    """A phrase for each library whose version is not the one that recorded the episode."""
    ours = library_versions()
    return [
        f"{name} was {version} and is now {ours.get(name, 'absent')}"
        for name, version in episode.header.versions.items()
        if ours.get(name) != version
    ]

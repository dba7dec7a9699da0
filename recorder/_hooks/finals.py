"""The last observation of an episode under same-step autoreset, where it comes in the info."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from recorder._base.arrays import Array
from recorder._hooks.lump import LumpState

logger = logging.getLogger("recorder")


class SameStepFinals:
    """Gymnasium resets an env before it copies `final_obs`.

    So an env that reuses its array delivers the next episode's first frame there. The real one
    is gone by then, and we store none rather than the wrong one.
    """

    def __init__(self, base: Any, lump: LumpState) -> None:
        self._base, self._lump = base, lump
        self._ever_differed = False
        self._warned = False

    def get(self, info: Mapping[str, Any], index: int) -> dict[str, Array]:
        """One env's final observation by column, if known. The lump holds the new first one."""
        finals = info.get("final_obs")
        if finals is None or finals[index] is None:
            return {}
        batches = self._lump.observations
        leaves = self._lump.columns.split(finals[index])
        if self._overwritten(leaves, index):
            if not self._warned:
                self._warned = True
                logger.warning(
                    "The env seems to reuse its observation array, which same-step autoreset "
                    "overwrites, so final observations are not stored. Return a copy from step()."
                )
            return {}
        for path, leaf in leaves.items():
            if leaf.dtype.kind != "U":
                leaves[path] = leaf.astype(batches[path].dtype).reshape(batches[path].shape[1:])
        return leaves

    def _overwritten(self, leaves: dict[str, Array], index: int) -> bool:
        if isinstance(self._base, SyncVectorEnv):
            first = self._lump.columns.split(self._base._env_obs[index])
            return any(np.may_share_memory(leaf, first[path]) for path, leaf in leaves.items())
        if not isinstance(self._base, AsyncVectorEnv) or not any(a.ndim for a in leaves.values()):
            return False
        # A worker sends copies, so all that shows is that the two frames have never differed.
        self._ever_differed = self._ever_differed or not all(
            np.array_equal(leaf.astype(batch.dtype), batch[index])
            for leaf, batch in zip(leaves.values(), self._lump.observations.values(), strict=True)
        )
        return not self._ever_differed

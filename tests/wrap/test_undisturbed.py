"""What `wrap` asks of an env neither ends nor changes its training."""

from contextlib import closing

import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from recorder import open_run, wrap
from support import Toy


class PrintsItsBoard(Toy):
    def __str__(self):
        return str(self.board)  # it has none yet


class UsesTheGlobalGenerator(Toy):
    def __init__(self):
        super().__init__()
        self.np_random = np.random  # a module cannot be pickled


@pytest.mark.parametrize("cls", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("make", [PrintsItsBoard, UsesTheGlobalGenerator])
def test_an_env_that_cannot_be_printed_or_sent_is_recorded(tmp_path, cls, make):
    with closing(wrap(cls([make]), tmp_path, on_error="raise")) as envs:
        envs.reset()
        for _ in range(3):
            envs.step([0])
    assert open_run(tmp_path)[0]["observations"].tolist() == [[0], [1], [2]]

"""The recorders of one process share one budget for the rows that they hold."""

import contextlib
import tracemalloc

import numpy as np
import pytest

from recorder import Recorder


@pytest.mark.parametrize(
    ("budget", "row_bytes", "steps"),
    [("held_rows.RAW_BYTES", 2**13, 15), ("step_buffer.BUFFER_BYTES", 2**6, 1)],
)
def test_four_recorders_hold_no_more_rows_than_one(tmp_path, monkeypatch, budget, row_bytes, steps):
    monkeypatch.setattr(f"recorder._recording.buffers.blocks.{budget}", 2**21)
    rows = {"x": np.zeros((steps, 16 if steps > 1 else 64, row_bytes), np.uint8)}
    with contextlib.ExitStack() as stack:
        recorders = [
            stack.enter_context(Recorder(tmp_path, rows["x"].shape[1], rank=rank))
            for rank in range(4)
        ]
        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        for recorder in recorders:
            recorder.record(rows, layout="time_major")
        assert tracemalloc.get_traced_memory()[0] < 1.5 * 2**21

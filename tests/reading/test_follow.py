import io
import itertools
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from recorder import Recorder, follow
from recorder._storage.rank_file import RankFile
from support import ROOT, add_episode, count_numbered, keep_all, write_numbered


def test_each_kept_episode_comes_once_over_a_late_folder_a_late_rank_and_a_resume(tmp_path):
    folder = tmp_path / "not" / "yet"
    episodes = follow(folder, timeout=60)
    code = "import sys, support; support.write_numbered(sys.argv[1], 3)"
    with subprocess.Popen([sys.executable, "-c", code, folder], cwd=ROOT / "tests"):
        assert count_numbered(next(episodes) for _ in range(3)) == 3
    with Recorder(folder, 1, rank=1, keep=lambda summary: summary.score > 0) as recorder:
        for score in (1.0, 0.0, 2.0):
            add_episode(recorder, {"rewards": [score]})
            if score:
                assert next(episodes)["rewards"].tolist() == [score]
    write_numbered(folder, 1, resume=True)
    assert next(episodes).summary.id == "0:3"
    so_far = [each.summary for each in follow(folder, timeout=0)]
    assert [s.id for s in so_far] == ["1:0", "0:0", "1:1", "0:1", "0:2", "0:3"]


def test_a_new_run_in_the_same_folder_counts_anew(tmp_path):
    write_numbered(tmp_path / "run", 2)
    episodes = follow(tmp_path / "run", timeout=0.3)
    assert [next(episodes).summary.id for _ in range(2)] == ["0:0", "0:1"]
    shutil.rmtree(tmp_path / "run")
    write_numbered(tmp_path / "run", 1)
    assert count_numbered(episodes) == 1


def test_an_idle_run_is_read_once_and_a_damaged_file_is_named(tmp_path, monkeypatch, caplog):
    reads, read = [], RankFile.read
    monkeypatch.setattr(RankFile, "read", lambda path: reads.append(path) or read(path))
    (tmp_path / "episodes_1.hdf5").write_bytes(b"not HDF5")
    with Recorder(tmp_path, 1, keep=keep_all) as recorder:
        add_episode(recorder, {"rewards": [1.0]})
        assert len(list(follow(tmp_path, timeout=0.6))) == 1
    assert len(reads) == 2
    assert ["episodes_1.hdf5" in message for message in caplog.messages] == [True]
    with pytest.raises(ValueError, match="timeout is -1"):
        follow(tmp_path, timeout=-1)


@pytest.mark.slow
def test_the_manuals_example_shows_discoveries_in_tensorboard_as_they_come(tmp_path, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/analysis.md").read_text(), re.DOTALL)
    (example,) = [block for block in blocks if "SummaryWriter" in block]
    monkeypatch.chdir(tmp_path)
    with Recorder("runs/demo", 1, keep=keep_all) as recorder:
        later = iter([[0, 0, 0], [0, 0, 7], [0, 7, 7]])

        def train_while_it_waits(seconds):
            for rooms in itertools.islice(later, 1):
                frames = np.uint8(rooms)[:, None, None, None] + np.zeros((16, 16, 3), np.uint8)
                add_episode(recorder, {"observations": frames, "room": rooms})

        clock = SimpleNamespace(sleep=train_while_it_waits, monotonic=lambda: next(ticks) / 4)
        ticks = itertools.count()
        monkeypatch.setattr("recorder._reading.follow.time", clock)
        exec(example, {})
    board = EventAccumulator("boards/demo").Reload()
    assert sorted(board.Tags()["images"]) == ["room 0", "room 7"]
    (image,) = board.Images("room 7")
    assert image.step == 6
    assert (np.asarray(Image.open(io.BytesIO(image.encoded_image_string))) == 7).all()

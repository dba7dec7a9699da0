"""Where a recorder gets its rank from, and when a rank counts as missing."""

import sys

import pytest

from recorder import Recorder, open_run
from support import run


@pytest.mark.slow
def test_the_workers_of_torchrun_write_a_file_each_also_under_srun(tmp_path):
    script = tmp_path / "work.py"
    script.write_text(f"import recorder; recorder.Recorder({str(tmp_path / 'run')!r}, 1).close()")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    slurm = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}
    result = run([*torchrun, "--standalone", "--local-addr", "127.0.0.1", script], env=slurm)
    assert result.returncode == 0, result.stderr
    assert "2 ranks" in repr(open_run(tmp_path / "run"))


def record_tasks(monkeypatch, folders, **options):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "3")
    for task, folder in enumerate(folders):
        monkeypatch.setenv("SLURM_PROCID", str(task))
        Recorder(folder, 4, **options).close()


def test_one_job_in_several_folders_has_missing_ranks(tmp_path, monkeypatch, caplog):
    record_tasks(monkeypatch, [tmp_path / name for name in "abc"], num_ranks=3)
    open_run(tmp_path / "b")
    assert "missing rank 0, 2" in caplog.text


def test_a_lone_file_is_told_how_to_say_that_it_is_whole(tmp_path, monkeypatch, caplog):
    with pytest.raises(ValueError, match=r"num_ranks=3 .* rank=0, num_ranks=1"):
        record_tasks(monkeypatch, [tmp_path / "refused"])
    assert not (tmp_path / "refused").exists()
    record_tasks(monkeypatch, [tmp_path / "x/y/z"], num_ranks=3)
    open_run(tmp_path / "x/y/z")
    assert "rank=0, num_ranks=1" in caplog.text
    caplog.clear()
    record_tasks(monkeypatch, [tmp_path / "p/q/r", tmp_path / "s/t/u"], rank=0, num_ranks=1)
    open_run(tmp_path / "p/q/r"), open_run(tmp_path / "s/t/u")
    assert not caplog.messages


def test_a_second_recorder_is_told_to_close_the_first(tmp_path):
    with Recorder(tmp_path, 1), pytest.raises(OSError, match=r"call close\(\)"):
        Recorder(tmp_path, 1, resume=True)


def test_a_part_of_another_job_beside_a_run_changes_nothing(tmp_path, cli):
    for rank, name in enumerate(["mine", "other"]):
        with Recorder(tmp_path / name, 2, rank=rank, num_ranks=4) as recorder:
            recorder.record_step({"rewards": [1.0, 1.0]}, ends=[True, True])
    cli("verify", tmp_path / "mine", status=1)
    assert open_run(tmp_path / "mine").summaries[0].job_step == 8

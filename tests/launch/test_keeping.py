"""What the trainer keeps beside the novel episodes, and its stats."""

import shutil

import numpy as np
import pytest

from recorder import open_run
from support import ROOT

RANDOM = ["--config", "cartpole", "--policy", "random"]


def best_ids(folder, count):
    table = open_run(folder).table()
    return table["id"][np.argsort(-table["score"], kind="stable")[:count]].tolist()


def test_the_true_best_are_kept_across_a_resume(tmp_path, job):
    job(*RANDOM, "--total-steps", 4000, "--out", tmp_path)
    job("--out", tmp_path, "--resume", "--total-steps", 8000)
    assert None not in best_ids(tmp_path, 20)
    summaries = open_run(tmp_path).summaries
    for index, summary in enumerate(summaries):
        as_good = sum(earlier.score >= summary.score for earlier in summaries[:index])
        assert ("highest" in (summary.reason or "")) == (as_good < 20)


def test_keep_best_0_leaves_it_to_novelty(tmp_path, job):
    job(*RANDOM, "--total-steps", 8000, "--keep-best", 0, "--out", tmp_path)
    assert None in best_ids(tmp_path, 20)
    assert all(e.summary.reason.startswith(("score bucket", "episode")) for e in open_run(tmp_path))
    assert not any("highest" in episode.summary.reason for episode in open_run(tmp_path))


def test_every_summary_has_the_sum_and_peak_of_its_bonus(tmp_path, job):
    job("--env", "CartPole-v1", "--total-steps", 1024, "--keep-best", 1, "--out", tmp_path)
    run = open_run(tmp_path)
    assert 0 < len(run) < len(run.summaries)
    whole = [summary.stats for summary in run.summaries if not summary.cut_short]
    assert all(stats["bonus_sum"] > stats["bonus_peak"] for stats in whole)
    for episode in run:
        bonus = episode["intrinsic_rewards"]
        expected = {"bonus_sum": bonus.sum(), "bonus_peak": bonus.max()}
        assert episode.summary.stats == pytest.approx(expected, rel=1e-5)


def test_a_run_of_the_first_release_resumes_with_its_own_config(tmp_path, job):
    old = ROOT / "tests" / "golden" / "format-1" / "trainer"
    run = shutil.copytree(old, tmp_path / "run")
    earlier = len(open_run(run).summaries)
    job("--config", old / "config.toml", "--out", run, "--resume", "--total-steps", 1024)
    summaries = open_run(run).summaries
    assert not any(summary.stats for summary in summaries[:earlier])
    assert all(summary.stats["bonus_peak"] > 0 for summary in summaries[earlier:])
    assert "highest" in summaries[earlier].reason

"""Real signals during the steps of single and vector envs."""

import faulthandler
import itertools
import signal
import sys
import tempfile
from unittest import mock

import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

from hooks.strict import strict_wrap
from recorder import Recorder, open_run, wrap
from support import Toy


class Counter(Toy):
    """Counts all its steps in its observation, and is paid that count."""

    def observe(self):
        return np.array([1000 * self.episode + self.t])

    def step(self, action):
        observation, _, terminated, truncated, info = super().step(action)
        return observation, float(self.t), terminated, truncated, info


class Alarm(BaseException):
    pass


@pytest.fixture
def alarm(monkeypatch):
    """Python drops what a handler raises within a finalizer. The alarm then rings again."""

    def ring(*_):
        raise Alarm

    def set_alarm(seconds, handler=ring):
        monkeypatch.setattr(sys, "unraisablehook", lambda _: set_alarm(0.01, handler))
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, seconds)

    before = signal.getsignal(signal.SIGALRM)
    yield set_alarm
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)


def some(summary):
    return summary.start_step % 50 < 3


@pytest.mark.parametrize("track", [(), ["observations"]])
@pytest.mark.parametrize("hook", ["single", "NextStep", "SameStep"])
def test_a_signal_at_any_instant_never_stores_a_wrong_episode(tmp_path, alarm, hook, track):
    random, options = np.random.default_rng(0), {"keep": some, "track": track}
    if hook == "single":
        env = strict_wrap(Counter(7), tmp_path, keep_unfinished=True, **options)
    else:
        makers = [lambda: Counter(7), lambda: Counter(4)]
        env = strict_wrap(
            SyncVectorEnv(makers, autoreset_mode=hook), tmp_path, keep_unfinished=True, **options
        )
    returned = 0
    for _ in range(150):
        env.reset()
        alarm_step = random.integers(12)  # so that episodes end, however slow the machine is
        with pytest.raises(Alarm):
            for step in itertools.count():
                if step == alarm_step:
                    alarm(random.uniform(1e-5, 2e-3))
                ended = env.step(0 if hook == "single" else np.zeros(2, int))[2]
                returned += np.sum(ended)
                if hook == "single" and ended:
                    env.reset()
    env.close()
    run = open_run(tmp_path)
    assert 0 < returned <= sum(summary.terminated for summary in run.summaries)
    for summary in run.summaries:
        assert summary.score == sum(range(summary.length + 1))
        assert not summary.terminated or summary.length == (7, 4)[summary.env]
    for episode in run:
        seen = episode["observations"].ravel().tolist()
        seen += [] if episode.final_observation is None else episode.final_observation.tolist()
        assert seen == list(range(seen[0], seen[0] + len(seen)))
        assert seen[0] % 1000 == 0
    if track:
        assert run.visits("observations")["episodes"].sum() == run.table()["length"].sum()


def test_a_step_that_ends_no_episode_touches_no_handler(tmp_path):
    single = strict_wrap(Toy(99), tmp_path / "single")
    vector = strict_wrap(SyncVectorEnv([lambda: Toy(99)]), tmp_path / "vector")
    for env, action in ((single, 0), (vector, [0])):
        env.reset()
        env.step(action)
        with mock.patch("_signal.signal") as set_handler:
            for _ in range(50):
                env.step(action)
        assert set_handler.call_count < 10  # a commit may fall due


def test_a_handler_of_a_c_library_survives(tmp_path):
    before = signal.signal(signal.SIGUSR1, lambda *_: None)
    with tempfile.TemporaryFile() as dump:
        faulthandler.register(signal.SIGUSR1, dump, chain=True)
        try:
            with Recorder(tmp_path, 1) as recorder:
                recorder.record_step({"rewards": [1.0]}, ends=[True])
            signal.raise_signal(signal.SIGUSR1)
        finally:
            faulthandler.unregister(signal.SIGUSR1)
            signal.signal(signal.SIGUSR1, before)
        assert dump.seek(0, 2)


def time_out(number, frame):
    del number, frame
    raise TimeoutError


def time_out_once(*arguments):
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    raise TimeoutError


@pytest.mark.parametrize("handler", [time_out, time_out_once])
@pytest.mark.parametrize("hook", ["single", "NextStep", "SameStep"])
def test_wrap_never_forgives_what_a_signal_handler_raises(tmp_path, alarm, hook, handler):
    random, is_single = np.random.default_rng(0), hook == "single"
    env = Counter(7) if is_single else SyncVectorEnv([lambda: Counter(7)], autoreset_mode=hook)
    env = wrap(env, tmp_path, keep=some, columns=lambda seen, info: {"seen": seen})
    for _ in range(100):
        env.reset()
        with pytest.raises(TimeoutError):
            alarm(random.uniform(1e-5, 3e-3), handler)
            for _ in range(20_000):
                if env.step(0 if is_single else np.zeros(1, int))[2] and is_single:
                    env.reset()
    env.close()
    run = open_run(tmp_path)
    assert all(summary.score == sum(range(summary.length + 1)) for summary in run.summaries)
    assert not any("error" in episode.info for episode in run)


def test_a_decorator_does_not_make_a_function_pass_for_a_handler(tmp_path, alarm):
    def decorated(function):
        return lambda *arguments: function(*arguments)

    signal.signal(signal.SIGALRM, decorated(time_out))
    with wrap(Toy(1), tmp_path, columns=decorated(lambda seen, info: info["absent"])) as env:
        env.reset(), env.step(0)
    assert len(open_run(tmp_path)) == 1

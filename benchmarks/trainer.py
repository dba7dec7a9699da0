"""The trainer on Montezuma: the recorder's share, the env's speed, and more ranks."""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import ale_py
import gymnasium
import numpy as np
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from benchmarks.measure import Row, best_cpu, folder_bytes
from recorder import open_run
from recorder._envs.catalog import EnvChoice

GAME = "ALE/MontezumaRevenge-v5"


def rows() -> Iterator[Row]:
    for policy, steps, goal in (("rnd", 4096, 1), ("random", 20_480, 5)):
        flags = f"--policy {policy} --total-steps {steps}"
        with _job(flags, module=__name__) as (_, output):
            seconds = json.loads(output.splitlines()[-1])
        share = 100 * seconds["record"] / seconds["train"]
        work = f"Share of `launch.train --policy {policy}`, Montezuma with pixels"
        yield Row(work, seconds["record"], seconds["train"], "s", share, "{:.2f}%", at_most=goal)
    yield _env()
    with _job("--policy random --total-steps 1e5 --keep all --no-record-observations", 8) as job:
        size, steps = folder_bytes(job[0]), sum(map(len, open_run(job[0])))
    work = "Random Montezuma on 8 ranks without pixels, against its raw observations"
    yield Row(
        work,
        size / steps,
        28_224,
        "bytes a step",
        28_224 * steps / size,
        "{:,.0f}x smaller",
        at_least=1000,
    )
    rates = {}
    for ranks in (1, 2, 4, 8):
        with _job("--policy random", ranks) as (_, output):
            rates[ranks] = int(re.findall(r"([\d,]+)/s", output)[-1].replace(",", ""))
        work = f"Random Montezuma on {ranks} rank{'s' * (ranks > 1)}, against 1"
        if ranks > 1:
            yield Row(
                work, rates[ranks], rates[1], "steps a second", rates[ranks] / rates[1], "{:.2f}x"
            )


@contextmanager
def _job(flags: str, ranks: int = 1, module: str = "launch.train") -> Iterator[tuple[Path, str]]:
    """Run the `montezuma-short` preset; yield its folder and what it printed."""
    mpirun = [Path(sys.executable).with_name("mpirun"), "-n", str(ranks), sys.executable]
    with tempfile.TemporaryDirectory() as out:
        job = [*mpirun, "-m", module, "--config", "montezuma-short", "--out", out, *flags.split()]
        yield Path(out), subprocess.check_output(job, text=True, timeout=900)


def _env() -> Row:
    """Without sticky actions the two give the same frames, which the tests check."""

    gymnasium.register_envs(ale_py)

    def stock() -> gymnasium.Env[Any, Any]:
        env = gymnasium.make(GAME, frameskip=1, repeat_action_probability=0)
        return FrameStackObservation(AtariPreprocessing(env, noop_max=0), 4, padding_type="zero")

    def step(_: Path, envs: gymnasium.vector.SyncVectorEnv) -> None:
        for row in actions:
            envs.step(row)

    actions, rivals = np.random.default_rng(0).integers(18, size=(250, 4)), {}
    for name, make in {"ours": EnvChoice(id=GAME, sticky_actions=0).make, "stock": stock}.items():
        envs = gymnasium.vector.SyncVectorEnv([make] * 4)
        envs.reset(seed=0)
        rivals[name] = partial(step, envs=envs)
    mine, peer = (1e6 * seconds / actions.size for seconds in best_cpu(rivals, 9).values())
    work = "The trainer's Atari env, against Sync + `AtariPreprocessing`"
    return Row(work, mine, peer, "µs a step", peer / mine, "{:.2f}x the steps", at_least=1.2)


def _train_with_stopwatches() -> None:
    """Start-up is left out of the total, since it would flatter the share."""
    from launch.job import Job
    from launch.recording import Recording
    from launch.train import main

    seconds = Counter[str]()

    def time_calls(cls: type, name: str) -> None:
        method = getattr(cls, name)

        def timed(*arguments: Any) -> Any:
            seconds[name] -= time.process_time()
            result = method(*arguments)
            seconds[name] += time.process_time()
            return result

        setattr(cls, name, timed)

    time_calls(Job, "train")
    time_calls(Recording, "record")
    main()
    print(json.dumps(seconds))


if __name__ == "__main__":
    _train_with_stopwatches()

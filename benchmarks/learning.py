"""Does the default job learn? `python -m benchmarks.learning OUT [--kill-after S] [FLAGS...]`

Runs `mpirun -n 8 python -m launch.train --out OUT FLAGS...`, and prints its wall time and how
many of the last tenth of episodes were solved. With --kill-after, every rank gets a SIGKILL
after that many seconds, and the job is resumed.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from recorder import open_run


def descendants(pid: int) -> list[int]:
    """The processes below `pid`, deepest first."""
    children = map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
    return [each for child in children for each in [*descendants(child), child]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out")
    parser.add_argument("--kill-after", type=float)
    arguments, flags = parser.parse_known_args()
    mpirun = Path(sys.executable).with_name("mpirun")
    job = [mpirun, "-n", "8", sys.executable, "-m", "launch.train", "--out", arguments.out, *flags]
    started = time.monotonic()
    if arguments.kill_after:
        with subprocess.Popen(job, stdout=subprocess.DEVNULL) as first:
            time.sleep(arguments.kill_after)
            for pid in [*descendants(first.pid), first.pid]:
                os.kill(pid, signal.SIGKILL)
        print(f"killed with {len(open_run(arguments.out))} episodes kept")
        job.append("--resume")
    subprocess.run(job, stdout=subprocess.DEVNULL, check=True, timeout=1800)
    seconds = time.monotonic() - started
    run = open_run(arguments.out)
    table = run.table()
    last = np.argsort(table["end_time"], kind="stable")[-(len(table["id"]) // 10) :]
    rooms = np.mean([len(rooms) for rooms in table["rooms"][last]])
    print(
        f"{' '.join(flags) or 'defaults'}: {seconds:.0f} s, solved "
        f"{np.mean(table['score'][last] > 0):.1%}, {rooms:.2f} rooms an episode, "
        f"kept {len(run)} of {len(table['id'])}",
        flush=True,
    )
    subprocess.run([sys.executable, "-m", "recorder", "verify", arguments.out], check=True)


if __name__ == "__main__":
    main()

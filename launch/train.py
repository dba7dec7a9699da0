"""Train PPO with RND on every rank, and record the novel episodes.

mpirun -n 8 python -m launch.train [--config NAME_OR_PATH] [--out DIR] [--resume] [...]
"""

import sys
from collections.abc import Sequence

from launch.program import Program


def main(argv: Sequence[str] | None = None) -> int:
    """Run this rank's share of the job, and return the exit status."""
    program = Program()
    from launch.job import run_job

    return program.run(run_job, sys.argv[1:] if argv is None else argv)


if __name__ == "__main__":
    sys.exit(main())

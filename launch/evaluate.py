"""Play the policy of a run's checkpoint, and record every episode.

python -m launch.evaluate RUN [--episodes N] [--seed S] [--out DIR] [--allow-import]
"""

import sys
from collections.abc import Sequence

from launch.program import Program


def main(argv: Sequence[str] | None = None) -> int:
    """Play this rank's share of the episodes, and return the exit status."""
    program = Program()
    from launch._evaluate_job import run_evaluation

    return program.run(run_evaluation, sys.argv[1:] if argv is None else argv)


if __name__ == "__main__":
    sys.exit(main())

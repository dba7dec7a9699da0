"""This process's place in its job, from the launcher's environment. MPI itself is not loaded."""

import os
from collections.abc import Mapping
from typing import NamedTuple

_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    # A batch script has SLURM_PROCID too; only the tasks of `srun` have the second.
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_OF_TORCHRUN = ("RANK", "WORLD_SIZE")


class Place(NamedTuple):
    """`size` is 0 when no launcher told it."""

    rank: int
    size: int
    may_be_sweep: bool = False
    """Whether only `srun` told it, whose tasks may each train an agent of their own."""


def launcher_place(variables: Mapping[str, str] = os.environ) -> Place:
    """The rank and job size under torchrun, Open MPI, MPICH, Intel MPI or srun; else rank 0."""
    # Under `srun torchrun`, the workers of a host share what srun has set.
    innermost = [_OF_TORCHRUN] if "TORCHELASTIC_RUN_ID" in variables else []
    for rank, size in (*innermost, *_VARIABLES):
        if rank in variables and size in variables:
            tasks = int(variables[size])
            return Place(int(variables[rank]), tasks, rank == "SLURM_PROCID" and tasks > 1)
    return Place(int(variables.get("PMIX_RANK", 0)), 0)

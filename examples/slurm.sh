#!/bin/bash
# Train until done, through time limits and pre-emption: sbatch examples/slurm.sh
#SBATCH --job-name=montezuma
#SBATCH --ntasks=8
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=USR1@300

# Load the cluster's MPI module and activate your environment here.

# How srun connects the ranks: pmix for Open MPI, pmi2 for MPICH and Intel MPI.
export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmix}
# Where a site sets KillOnBadExit, the first rank to exit with 75 would get the others killed, and
# srun would report that kill instead. They get a minute, which still ends a job that lost a rank.
export SLURM_KILL_BAD_EXIT=0 SLURM_WAIT=60

out=runs/montezuma-$SLURM_JOB_ID
resume=$(compgen -G "$out/checkpoint*.npz" >/dev/null && echo --resume)

trap 'terminated=1' TERM  # Slurm itself requeues a pre-empted job, and scancel means stop
srun python -m launch.train --config montezuma --out "$out" $resume "$@"
status=$?

if [ $status -eq 75 ] && [ -z "$terminated" ]; then  # the time limit is near
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status

#!/bin/bash
# Train until done, through time limits and pre-emption: sbatch examples/slurm.sh
#SBATCH --job-name=montezuma
#SBATCH --ntasks=8
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=USR1@300

# Load the cluster's MPI module and activate your environment here.

out=runs/montezuma-$SLURM_JOB_ID
resume=$([ -e "$out/checkpoint.npz" ] && echo --resume)

trap 'terminated=1' TERM  # Slurm itself requeues a pre-empted job, and scancel means stop
srun python -m launch.train --config montezuma --out "$out" $resume "$@"
status=$?

if [ $status -eq 75 ] && [ -z "$terminated" ]; then  # the time limit is near
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status

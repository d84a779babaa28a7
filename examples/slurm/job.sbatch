#!/bin/bash
# sbatch --gpus-per-node=8 examples/slurm/job.sbatch job.yaml [key=value ...]
# `baton` must be on PATH, and every node must see it, the job's files and its run folder at the same paths.
#SBATCH --job-name=baton
#SBATCH --nodes=2
#SBATCH --exclusive
# --exclusive alone does not give the nodes' memory.
#SBATCH --mem=0
#SBATCH --time=4:00:00
# A requeued job resumes, and adds to the same log.
#SBATCH --requeue
#SBATCH --open-mode=append
# Leave enough time before the limit for a step and a checkpoint.
#SBATCH --signal=B:TERM@300

# With exec, the signal reaches Baton and not this shell.
exec baton run "$@" cluster.launcher=slurm

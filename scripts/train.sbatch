#!/usr/bin/env bash
# One run as a plain SLURM job. Its arguments are those of `hybridcast train`, and sbatch's flags override these lines:
#
#   sbatch --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 scripts/train.sbatch model=vit data=era5 data.path=/data/era5
#
#SBATCH --job-name=hybridcast
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --time=04:00:00
# Two minutes before the time limit the run saves and requeues itself. It then goes on in the same folder and log.
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Load modules and activate the environment here, unless you submit from a shell that has them.

# trainer=ddp makes one rank of each task.
srun --kill-on-bad-exit hybridcast train trainer=ddp "$@"

#!/bin/bash
# A sweep in four shards, on 64 ranks with an AMD GPU each: sbatch frontier.sbatch
#SBATCH --account=PROJECT
#SBATCH --time=1:00:00
#SBATCH --nodes=8
#SBATCH --array=1-4
set -e

# Load the modules (cray-mpich-abi suits mpi4py's wheel), and activate your environment. The
# kernel needs `insitu-tune adaptor build viskores` against a Kokkos build of Viskores, run
# beforehand with this same cache.
export INSITU_TUNE_CACHE=$PWD/insitu-tune-cache

insitu-tune launch --launcher srun --ranks 64 --nodes 8 --cores-per-rank 7 --gpus-per-rank 1 \
  --launcher-arg=--gpu-bind=closest -- \
  insitu-tune sweep --kernel viskores:kokkos --field tank:512 tokamak:512 turbulence:512 \
  --shard "$SLURM_ARRAY_TASK_ID/4" --budget 50m --out "corpus-$SLURM_ARRAY_TASK_ID.csv"

#!/bin/bash
# A simulation with a hook, on 64 ranks of 7 cores: sbatch simulation.sbatch
#SBATCH --account=PROJECT
#SBATCH --time=2:00:00
#SBATCH --nodes=8
set -e

# Load the modules that you installed with, and activate your environment.
export INSITU_TUNE_CACHE=$PWD/insitu-tune-cache

insitu-tune launch --ranks 64 --nodes 8 --cores-per-rank 7 -- python -m mpi4py simulation.py

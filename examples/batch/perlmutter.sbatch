#!/bin/bash
# Validate a model on 64 ranks with an NVIDIA GPU each: sbatch perlmutter.sbatch
#SBATCH --account=PROJECT
#SBATCH --time=2:00:00
#SBATCH --qos=regular
#SBATCH --constraint=gpu
#SBATCH --nodes=16
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --gpu-bind=none
set -e

# Load the modules (cray-mpich-abi suits mpi4py's wheel), and activate your environment.
export INSITU_TUNE_CACHE=$PWD/insitu-tune-cache

# Every rank sees its node's four GPUs, and the kernel takes one by the rank's place on the node.
insitu-tune launch --launcher srun --ranks 64 --nodes 16 --cores-per-rank 32 \
  --launcher-arg=--cpu-bind=cores -- \
  insitu-tune validate --kernel cuda --field tank:512 tokamak:512 turbulence:512 \
  --model my-models/wide.onnx --corpus corpus.csv --budget 110m --out validation

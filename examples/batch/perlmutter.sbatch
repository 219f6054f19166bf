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
# The default modules turn this on, and MPI then refuses to start in a program that is not linked
# with Cray's GTL library. Our messages are all in host memory.
export MPICH_GPU_SUPPORT_ENABLED=0

# Every rank sees its node's four GPUs, and the kernel takes one by the rank's place on the node.
insitu-tune launch --launcher srun --ranks 64 --nodes 16 --cores-per-rank 32 \
  --launcher-arg=--cpu-bind=cores -- \
  insitu-tune validate --kernel cuda --field tank:512 tokamak:512 turbulence:512 \
  --model my-models/wide.onnx --corpus corpus.csv --budget 110m --out validation

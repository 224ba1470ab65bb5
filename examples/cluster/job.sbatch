#!/bin/sh
# Runs a program as 8 ranks on 2 nodes. Options to sbatch override those below.
#
#   go build -o allreduce ./examples/allreduce
#   sbatch examples/cluster/job.sbatch ./allreduce
#
#SBATCH --job-name=tutti
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --time=10
set -eu

# Ranks admit only those who know this. srun hands the environment to every rank.
TUTTI_SECRET=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export TUTTI_SECRET

# The ranks meet on the step's first node, at a port that follows from the job and the step.
srun "$@"

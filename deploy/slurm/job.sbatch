#!/bin/bash
# Usage: sbatch --nodes 4 --gpus-per-node 8 job.sbatch train.py [arguments]
#
# One muster per node. Each takes its node rank and the endpoint from the step.
#SBATCH --ntasks-per-node=1

exec srun muster run --nproc-per-node "${NPROC_PER_NODE:-gpu}" --label "$@"

#!/bin/bash
# sbatch --ntasks=32 --time=1:00:00 slurm/calibrate.sbatch JOB.toml [--out RUN]
# with hpcal on the PATH. Submit it again to resume. For Open MPI, set SLURM_MPI_TYPE=pmix.
#SBATCH --job-name=hpcal

# Without -K, one dead rank leaves the others waiting until the time limit.
exec srun -K --mpi="${SLURM_MPI_TYPE:-pmi2}" hpcal calibrate "$@"

#!/bin/bash
# A calibration over several nodes. Submit it again to resume. With hpcal on the PATH:
#     sbatch [options, which override those below] many-nodes.sbatch JOB.toml [--out RUN]
#SBATCH --job-name=hpcal
#SBATCH --nodes=2
#SBATCH --ntasks=8
#SBATCH --time=1:00:00
#SBATCH --signal=B:USR1@60
#SBATCH --open-mode=append

# Load your site's modules here. Open MPI needs pmix in place of pmi2.
hpcal=(hpcal)
mpi=${SLURM_MPI_TYPE:-pmi2}

# Slurm warns this shell of the time limit with USR1. Its TERM reaches the ranks directly, and the
# shell outlives it to report how they ended.
warned=0 stopped=0
trap 'warned=1' USR1
trap : TERM

calibrate() {
    # Some versions of srun do not inherit --cpus-per-task.
    [[ -n $SLURM_CPUS_PER_TASK ]] && export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK
    # Without -K, one dead rank leaves the others waiting until the time limit. --wait does the
    # same for a rank that the model ends with status 0.
    srun -K --wait=60 --mpi="$mpi" "${hpcal[@]}" calibrate "$@" &
    local step=$!
    while kill -0 "$step" 2>/dev/null; do
        # Under a short limit the warning comes at once, so it is held back for a while.
        if ((warned && !stopped && SECONDS >= ${HPCAL_MIN_SECONDS:-30})); then
            stopped=1
            kill -USR1 "$step"
        fi
        sleep 0.5
    done
    wait "$step"
    local status=$?
    # A stop that had to abort a busy rank looks to srun like a kill.
    return $((stopped && status > 128 ? 75 : status))
}

calibrate "$@"

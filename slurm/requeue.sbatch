#!/bin/bash
# A calibration that requeues itself at each time limit, until it finishes. With hpcal on the PATH:
#     sbatch [options, which override those below] requeue.sbatch JOB.toml [--out RUN]
#SBATCH --job-name=hpcal
#SBATCH --ntasks=4
#SBATCH --time=1:00:00
#SBATCH --signal=B:USR1@60
#SBATCH --open-mode=append
#SBATCH --requeue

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

most_idle=3 # attempts in a row that store no work

job=hpcal.toml run=
while (($#)); do
    case $1 in
    --out) run=$2 && shift ;;
    --out=*) run=${1#*=} ;;
    -*) echo "Error: $1 is unknown; the arguments are [JOB] [--out RUN]" >&2 && exit 2 ;;
    *) job=$1 ;;
    esac
    shift
done
name=${job##*/}
run=${run:-${job%"$name"}${name%.*}.run}

# One field of the run's status, or nothing while there is no run.
field() {
    "${hpcal[@]}" status --json -- "$run" 2>/dev/null | sed -nE "s/^  \"$1\": \"?(\w+).*/\1/p"
}
work() { echo "$(($(field simulations) + 0)) simulations and $(($(field steps) + 0)) steps"; }

before=$(work)
calibrate "$job" --out "$run"
status=$?

# The count outlives a requeue in a file beside the run.
idle_file=${run%/}.idle-$SLURM_JOB_ID
idle=$(cat -- "$idle_file" 2>/dev/null)
rm -f -- "$idle_file"

# 75 alone proves nothing: when a rank crashes, -K stops the others, and srun reports their 75.
((stopped && status == 75)) || exit "$status"
[[ $(field state) =~ finished|failed ]] && exit "$status"

after=$(work)
[[ $after == "$before" ]] && idle=$((idle + 1)) || idle=0
if ((idle >= most_idle)); then
    echo "Error: $idle attempts in a row stored no work. Submit again with more time." >&2
    exit "$status"
fi

# scontrol would also revive a job that was cancelled meanwhile.
[[ -n $(squeue --noheader --states=RUNNING --jobs="$SLURM_JOB_ID") ]] || exit "$status"
((idle == 0)) || echo "$idle" >"$idle_file" || exit "$status"
echo "Out of time after $after: requeueing job $SLURM_JOB_ID." >&2
scontrol requeue "$SLURM_JOB_ID"
exit "$status"

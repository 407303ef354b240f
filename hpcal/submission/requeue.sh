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

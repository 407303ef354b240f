"""`submit`: from a job to a place in Slurm's queue."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from hpcal.errors import BadInput, HpcalError
from hpcal.observations.observing import observe
from hpcal.runtime.ranks import installed_mpi_type
from hpcal.runtime.studying import Calibrations, planned
from hpcal.submission.options import Option, parse
from hpcal.submission.script import batch_script, literal_pattern, shell_words, standing_options
from hpcal.usercode import forgetting_user_modules

# -P keeps files in the working folder from shadowing hpcal and its libraries.
_PYTHON = (sys.executable, "-P")

_UNUSABLE = {
    "array": "its tasks would all share one run folder",
    "quiet": "it hides the job's id",
    "wrap": "it would replace the script",
}


@dataclass(frozen=True)
class Submission:
    run: Path
    script: Path
    text: str  # of the script
    log: Path
    job_id: str | None = None  # None after a dry run, or sbatch's --test-only
    remarks: str = ""  # sbatch's own


def submit(
    job: str | os.PathLike[str] = "hpcal.toml",
    out: str | os.PathLike[str] | None = None,
    *,
    nodes: int | str | None = None,
    ntasks: int | None = None,
    time: int | str | None = None,
    mpi: str | None = None,
    options: str | Sequence[str] = (),
    dry_run: bool = False,
) -> Submission:
    """Check a job, write a batch script beside its run folder, and hand that to sbatch.

    `options` are further words for sbatch, such as `["-p", "debug"]`. The job requeues itself until
    the run is finished, unless they hold `--no-requeue`. `mpi` is srun's `--mpi`.
    """
    if isinstance(job, Mapping):
        raise BadInput("a job for the queue must be a file")
    sizes = {"nodes": nodes, "ntasks": ntasks, "time": time}
    given = [Option(name, str(value)) for name, value in sizes.items() if value is not None]
    given += _checked_options(options)
    run, job = _checked_run(Path(job), out), Path(job).absolute()

    script, log = _unused_files(run)
    requeue = Option("no-requeue") not in given
    defaults = [Option("job-name", job.stem), Option("output", literal_pattern(log))]
    values = dict(given)
    defaults = [x for x in defaults + standing_options(requeue) if x.name not in values]
    chosen = given + defaults
    setup = (
        f"hpcal=({shell_words([*_PYTHON, '-m', 'hpcal'])})\n"
        f"mpi={shell_words([mpi or _mpi_type()])}\n"
        f"set -- {shell_words([job, '--out', run])}"
    )
    text = batch_script("Written by hpcal submit.", chosen, setup, requeue)
    if output := values.get("output"):
        log = Path(values.get("chdir") or "", output).absolute()
    submission = Submission(run, script, text, log)
    if dry_run:
        return submission
    job_id, remarks = _queue(submission, chosen)
    if output and job_id:
        log = Path(str(log).replace("%j", job_id))
    return replace(submission, log=log, job_id=job_id, remarks=remarks)


def _checked_options(words: str | Sequence[str]) -> list[Option]:
    options, others = parse(shlex.split(words) if isinstance(words, str) else map(str, words))
    if others:
        raise BadInput(f"{others[0]!r} is neither an option of sbatch nor the value of one")
    for index, (name, value) in enumerate(options):
        if name in _UNUSABLE:
            raise BadInput(f"hpcal submit cannot pass on --{name}: {_UNUSABLE[name]}")
        if name == "signal":
            if not (signal := re.fullmatch(r"(R?)B?(R?):?(?:SIG)?USR1(@\d+)?", value or "", re.I)):
                raise BadInput(f"--signal must be USR1@SECONDS, and is {value!r}")
            # The script requeues only after a warning that it saw itself.
            options[index] = Option(name, f"{signal[1] or signal[2]}B:USR1{signal[3] or ''}")
    return options


def _checked_run(job: Path, out: str | os.PathLike[str] | None) -> Path:
    """The run folder. A fault should show now, and not after hours in the queue."""
    with forgetting_user_modules():
        work = planned(job, out)
        first = next(iter(work.members.values())) if isinstance(work, Calibrations) else work
        if first.target.settings.truth is None:  # a twin's observations take a model run
            observe(first.target, first.job.seed, None)
    return work.folder.path.resolve()


def _mpi_type() -> str:
    if not (found := installed_mpi_type()):
        raise BadInput(
            "no MPI library was found: load your site's MPI module first. If only the compute "
            "nodes have it, pass --mpi=pmi2 for MPICH or --mpi=pmix for Open MPI"
        )
    return found


def _unused_files(run: Path) -> tuple[Path, Path]:
    """For the script and the log: beside the run, whose folder holds only the store's files."""
    for number in count(1):
        script, log = (run.with_name(f"{run.stem}-{number}.{end}") for end in ("sbatch", "log"))
        if not (os.path.lexists(script) or os.path.lexists(log)):
            break
    return script, log


def _queue(submission: Submission, options: Sequence[Option]) -> tuple[str | None, str]:
    """The job's id and sbatch's remarks. If no job was queued, nothing stays behind."""
    if not (sbatch := shutil.which("sbatch")):
        raise HpcalError(
            "sbatch is not on the PATH: submit from a login node of a Slurm cluster. "
            "--dry-run shows the script without it"
        )
    script = submission.script
    new_folders = [folder for folder in script.parents if not folder.exists()]
    script.parent.mkdir(parents=True, exist_ok=True)
    with script.open("x", encoding="utf-8") as file:
        file.write(submission.text)
    # The options are repeated here because SBATCH_* variables outrank a script's directives.
    answer = subprocess.run(
        [sbatch, "--parsable", *map(str, options), script],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
    )
    remarks = answer.stderr.strip()
    # Sites wrap sbatch in scripts that print more, and a federation adds ";cluster".
    if found := re.search(r"^(?:Submitted batch job )?(\d+)(;.*)?$", answer.stdout, re.MULTILINE):
        if answer.returncode:  # only with --wait
            raise HpcalError(
                f"job {found[1]} ended with status {answer.returncode}; see {submission.log}"
            )
        return found[1], remarks
    script.unlink()
    with suppress(OSError):
        for folder in new_folders:
            folder.rmdir()
    if answer.returncode or Option("test-only") not in options:
        reason = remarks or answer.stdout.strip() or f"exit status {answer.returncode}"
        raise HpcalError(f"sbatch did not accept the job: {reason}")
    return None, remarks

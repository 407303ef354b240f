"""The scripts of the repository's slurm/ folder, which `make scripts` writes from here."""

import sys
from pathlib import Path

from hpcal.submission.options import parse
from hpcal.submission.script import batch_script, standing_options

_SETUP = """\
# Load your site's modules here. Open MPI needs pmix in place of pmi2.
hpcal=(hpcal)
mpi=${SLURM_MPI_TYPE:-pmi2}"""

_EXAMPLES = {
    "one-node": ("on one node. Submit it again to resume", "--nodes=1 --ntasks=4", False),
    "many-nodes": ("over several nodes. Submit it again to resume", "--nodes=2 --ntasks=8", False),
    "requeue": ("that requeues itself at each time limit, until it finishes", "--ntasks=4", True),
}


def examples() -> dict[str, str]:
    """The text of each, by its file's name."""
    texts = {}
    for name, (purpose, size, requeue) in _EXAMPLES.items():
        comment = (
            f"A calibration {purpose}. With hpcal on the PATH:\n"
            f"    sbatch [options, which override those below] {name}.sbatch JOB.toml [--out RUN]"
        )
        options, _ = parse(["--job-name=hpcal", *size.split(), "--time=1:00:00"])
        options += standing_options(requeue)
        texts[f"{name}.sbatch"] = batch_script(comment, options, _SETUP, requeue)
    return texts


if __name__ == "__main__":
    for name, text in examples().items():
        Path(sys.argv[1], name).write_text(text, encoding="utf-8")

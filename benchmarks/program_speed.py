"""What hpcal adds to each run of a trivial program, beside PEST++ and ERT."""

import argparse
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from processes import BIN, run, seconds, under_mpi

import hpcal

OUTPUTS = 5
SOURCE = r"""
#include <stdio.h>
int main(void) {
    double x;
    if (fscanf(fopen("in.txt", "r"), " &a x = %lf", &x) != 1) return 1;
    FILE *out = fopen("out.txt", "w");
    for (int n = 0; n < 5; n++) fprintf(out, "%.17g\n", n * x);
    return fclose(out);
}
"""
JOB = """
model = { command = ["./model"], namelist = "in.txt", output = "out.txt" }
parameters.x = { prior = "uniform", lower = 1, upper = 2 }
observations = { values = [0, 1.5, 3, 4.5, 6], noise_sd = 0.5 }
"""
PEST = """pcf
* control data
restart estimation
1 {outputs} 1 0 1
1 1 double point 1 0 0
10 -3 0.3 0.03 10
10 10 0.001
0.1
0 0.005 4 4 0.005 4
1 1 1
* parameter groups
g relative 0.01 0 switch 2 parabolic
* parameter data
x none relative 1.5 1 2 g 1 0 1
* observation groups
o
* observation data
{observations}
* model command line
./model
* model input/output
in.tpl in.txt
out.ins out.txt
++sweep_chunk(100000)
"""
ERT = """NUM_REALIZATIONS {runs}
QUEUE_SYSTEM LOCAL
QUEUE_OPTION LOCAL MAX_RUNNING 2
GEN_KW P in.ert in.txt priors.txt
GEN_DATA OUT RESULT_FILE:out.txt
INSTALL_JOB model MODEL
FORWARD_MODEL model
"""


def set_up(folder: Path, job: str) -> Path:
    subprocess.run(
        ["cc", "-O2", "-xc", "-", "-o", folder / "model"], input=SOURCE.encode(), check=True
    )
    (folder / "in.txt").write_text("&a x = 1 /\n")
    (folder / job).write_text(JOB)
    return folder / job


def bare(folder: Path, runs: int) -> None:
    for _ in range(runs):
        os.waitpid(os.posix_spawn(folder / "model", ["model"], os.environ), 0)


def pest(folder: Path, program: str, runs: int) -> float:
    (folder := shutil.copytree(folder, folder.with_name(f"pest-{runs}"))).joinpath(
        "in.tpl"
    ).write_text(f"ptf ~\n&a x = ~{'x':^22}~ /\n")
    names = [f"y{n}" for n in range(OUTPUTS)]
    (folder / "out.ins").write_text("pif ~\n" + "".join(f"l1 !{name}!\n" for name in names))
    observations = "\n".join(f"{name} 1 1 o" for name in names)
    (folder / "job.pst").write_text(PEST.format(outputs=OUTPUTS, observations=observations))
    values = np.random.default_rng(0).uniform(1, 2, runs)
    (folder / "sweep_in.csv").write_text(
        "id,x\n" + "".join(f"{n},{x}\n" for n, x in enumerate(values))
    )
    time = seconds(lambda: run([program, "job.pst"], folder))
    found = np.loadtxt(folder / "sweep_out.csv", delimiter=",", skiprows=1, usecols=-1)
    assert np.allclose(found, (OUTPUTS - 1) * values)
    return time


def ert(folder: Path, program: str, runs: int) -> float:
    folder = shutil.copytree(folder, folder.with_name(f"ert-{runs}"))
    files = {"in.ert": "&a x = <X> /\n", "priors.txt": "X UNIFORM 1 2\n"}
    files |= {"MODEL": "EXECUTABLE model\n", "job.ert": ERT.format(runs=runs)}
    for name, text in files.items():
        (folder / name).write_text(text)
    words = [program, "ensemble_experiment", "--disable-monitoring", "job.ert"]
    time = seconds(lambda: run(words, folder))
    assert len([*folder.glob("simulations/*/*/out.txt")]) == runs
    return time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pest", help="the program pestpp-swp")
    parser.add_argument("--ert", help="the program ert, whose folder must be on the PATH")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "job")).mkdir()
        job = set_up(folder, "hpcal.toml")
        os.chdir(folder)
        alone = seconds(lambda: bare(folder, 2000), 3) / 2000
        print(f"the program alone: {1e3 * alone:.2f} ms a run")
        out = Path(scratch, "out.nc")
        for runs in 100, 2000, 20_000:
            words = ["simulate", job, "--draws", runs, "--out", out]
            ways = {
                "Python": lambda runs=runs: hpcal.simulate(job, out, draws=runs, progress=False),
                "CLI": lambda words=words: run([BIN / "hpcal", *words]),
                "--workers 2": lambda words=words: run([BIN / "hpcal", *words, "--workers=2"]),
                "3 ranks": lambda words=words: run(under_mpi(3, *words)),
            }
            times = {name: seconds(way, 3 if runs < 10_000 else 1) for name, way in ways.items()}
            (other := folder / f"{runs}.toml").write_text(
                f'{JOB}method = {{ name = "eki", ensemble = {runs}, iterations = 1 }}'
            )
            times["calibrate"] = seconds(
                lambda other=other: run([BIN / "hpcal", "calibrate", other])
            )
            if options.pest and runs < 10_000:
                times["PEST++"] = pest(folder, options.pest, runs)
            if options.ert and runs < 1000:
                times["ERT, 2 at once"] = ert(folder, options.ert, runs)
            for name, time in times.items():
                print(f"{runs:6} runs, {name:15}{time:8.2f} s{1e3 * time / runs:9.2f} ms a run")


if __name__ == "__main__":
    main()

"""Every feature through the CLI, Python and MPI, small and at ten times the usual size.

Each is set against its peer, worst ratio first. A command is timed whole, as is the peer's script.
A Python call is timed without imports, as is the peer's work. MPI has two workers.
"""

import compileall
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import click
import peers
import program_speed
import tomli_w
from processes import BIN, run, seconds, under_mpi
from trials import first_seed_option

from hpcal.text.layout import rounded

HERE, WORKERS = Path(__file__).parent, 2
ENVIRONMENT = os.environ | {"PYTHONPATH": str(HERE), "OMP_NUM_THREADS": "1", "MPLBACKEND": "agg"}
# In a process of its own. The first call loads the modules and the kernels.
CALL = """
import json, shutil, sys, time, hpcal
for arguments, options in json.loads(sys.argv[2]):
    for left in "out.run", "run/predictions", "run/check":
        shutil.rmtree(left, ignore_errors=True)
    began = time.perf_counter()
    getattr(hpcal, sys.argv[1])(*arguments, **options)
print(time.perf_counter() - began)
"""


@dataclass(frozen=True)
class Feature:
    command: str
    sizes: tuple[int, int]  # small, and ten times the usual
    unit: str
    peer: str
    options: str = ""  # of the command, with {n} for the size
    has_workers: bool = True


FEATURES = {
    "simulate cz": Feature("simulate", (20, 2000), "runs", "Fortran", "--draws {n} --out o.nc"),
    "simulate python": Feature(
        "simulate", (1000, 100_000), "runs", "libEnsemble", "--draws {n} --out o.nc"
    ),
    "simulate program": Feature(
        "simulate", (100, 5000), "runs", "PEST++", "--draws {n} --out o.nc"
    ),
    "predict cz": Feature("predict", (20, 2000), "runs", "Fortran", "--draws {n}"),
    **{
        name: Feature("calibrate", (200, 10_000), "runs", "ES-MDA")
        for name in ("eki", "eks", "uki")
    },
    "ces": Feature("calibrate", (200, 10_000), "runs", "ES-MDA, scikit-learn, emcee"),
    "boed": Feature("calibrate", (20, 400), "runs", "hypercube, scikit-learn, emcee"),
    **{
        name: Feature("calibrate", (200, 10_000), "runs", "sbi")
        for name in ("npe", "snpe", "nle", "nre")
    },
    "abc": Feature("calibrate", (2000, 100_000), "runs", "sbi"),
    "study": Feature("calibrate", (2, 50), "seeds", "a shell loop"),
    "check": Feature("check", (50, 2000), "trials", "sbi", "--trials {n}"),
    "infer": Feature("infer", (1000, 40_000), "draws", "sbi", "--draws {n} --job job.toml", False),
    "summary": Feature("summary", (1000, 40_000), "draws", "ArviZ", "", False),
    "plot": Feature("plot", (1000, 40_000), "draws", "ArviZ", "", False),
    "report": Feature("report", (1000, 40_000), "draws", "ArviZ's four plots", "", False),
    "export": Feature("export", (1000, 40_000), "draws", "xarray, pandas", "--out o.csv", False),
    "compare": Feature("compare", (1000, 40_000), "draws", "sbi", "--reference run", False),
}


def timed(words: list[Any], folder: Path, patience: float | None = None) -> tuple[float, float]:
    """The whole process's seconds, and those that it printed last."""
    began = time.perf_counter()
    options = {"cwd": folder, "env": ENVIRONMENT, "timeout": patience, "capture_output": True}
    ended = subprocess.run([*map(str, words)], **options)
    whole = time.perf_counter() - began
    if ended.returncode:
        raise click.ClickException(f"{words}: {ended.stderr.decode()[-2000:]}")
    return whole, float(ended.stdout.split()[-1])


@dataclass(frozen=True)
class Case:
    name: str
    size: int
    seed: int
    folder: Path

    @property
    def feature(self) -> Feature:
        return FEATURES[self.name]

    def _job(self, size: int) -> dict[str, Any]:
        simulator, values = peers.problem(self.seed)
        job = simulator.job(self.folder, values.tolist(), peers.NOISE_SD)
        del job["latent"]
        if self.name.endswith("cz"):
            job["model"], job["observations"] = (
                {"builtin": "cz"},
                {"truth": {"eps": 0.3}, "noise_sd": 1},
            )
            job["parameters"] = {"eps": {"prior": "uniform", "lower": 0.25, "upper": 0.35}}
            return job | {"method": {"name": "abc", "simulations": 100}}
        if self.name == "simulate python":
            (self.folder / "model.py").write_text("def run(theta, rng): return [theta['x0']]")
        methods = {
            "runs": {"name": self.name, "simulations": size},
            "seeds": {"name": "ces", "simulations": 200},
            "trials": {"name": "npe", "simulations": 1000},
            "draws": {
                "name": "npe" if self.name == "infer" else "ces",
                "simulations": 1000,
                "draws": size,
            },
        }
        job["method"] = methods[self.feature.unit]
        job["method"] |= {"rounds": 1} if self.name in ("nle", "nre") else {}
        if self.feature.command == "simulate":
            del job["method"], job["observations"]
        return job | ({"study": {"seeds": size}} if self.name == "study" else {})

    def prepare(self) -> None:
        self.folder.mkdir()
        for name, size in ("job.toml", self.size), ("first.toml", self.feature.sizes[0]):
            (self.folder / name).write_text(tomli_w.dumps(self._job(size)))
        if self.name == "simulate program":
            program_speed.set_up(self.folder, "job.toml")
        if self.feature.command not in ("simulate", "calibrate"):
            run([BIN / "hpcal", "calibrate", "job.toml", "--out", "run"], self.folder)

    def _call(self, size: int, job: str) -> tuple[list[Any], dict[str, Any]]:
        """The arguments and the options."""
        words = self.feature.options.format(n=size).split()
        options = {
            key[2:]: int(x) if x.isdigit() else x
            for key, x in zip(words[::2], words[1::2], strict=True)
        }
        options |= {"out": "out.run"} if self.feature.command == "calibrate" else {}
        options |= {"force": True} if self.name == "export" else {}
        first = {"simulate": "job.toml", "calibrate": job}.get(self.feature.command, "run")
        return [first, *[["marginals", "pairs"]] * (self.name == "plot")], options

    def by_python(self) -> float:
        calls = [self._call(self.feature.sizes[0], "first.toml"), self._call(self.size, "job.toml")]
        return timed(
            [sys.executable, "-c", CALL, self.feature.command, json.dumps(calls)], self.folder
        )[1]

    def by_command(
        self, launch: Callable[..., list[Any]] = lambda *words: [BIN / "hpcal", *words]
    ) -> float:
        for left in "out.run", "run/predictions", "run/check":
            shutil.rmtree(self.folder / left, ignore_errors=True)
        (first, *kinds), options = self._call(self.size, "job.toml")
        words = [first, *(kinds[0] if kinds else []), *filter(None, [options.pop("job", None)])]
        words += [f"--{key}" if x is True else f"--{key}={x}" for key, x in options.items()]
        return seconds(lambda: run(launch(self.feature.command, *words), self.folder))


@dataclass(frozen=True)
class Peers:
    fortran: str | None
    fortran_folder: Path | None
    pest: str | None
    patience: float

    @cache  # noqa: B019
    def _fortran_run(self) -> float:
        return seconds(lambda: run(shlex.split(self.fortran or ""), self.fortran_folder), 15)

    def seconds(self, case: Case) -> tuple[float, float, float] | None:
        """Against the CLI, Python and MPI. Infinite if it outlasts the patience."""
        peer, folder = case.feature.peer, case.folder
        if peer in ("Fortran", "PEST++"):
            if not (self.fortran if peer == "Fortran" else self.pest):
                return None
            own = (
                case.size * self._fortran_run()
                if peer == "Fortran"
                else program_speed.pest(folder, self.pest, case.size)
            )
            return own, own, own / WORKERS
        if peer == "libEnsemble":
            whole, inner = timed(
                under_mpi(WORKERS + 1, HERE / "libensemble_rate.py", case.size, program="python"),
                folder,
            )
            return whole, inner, whole
        if case.name == "study":
            (one := Case("ces", 200, case.seed, folder / "one")).prepare()
            return (case.size * one.by_command(),) * 3
        try:
            whole, inner = timed(
                [sys.executable, HERE / "peers.py", case.name, case.seed, case.size],
                folder,
                self.patience,
            )
        except subprocess.TimeoutExpired:
            return (float("inf"),) * 3
        return whole, inner, whole


def rows(cases: list[Case], others: Peers) -> Iterator[tuple[float, str]]:
    """The peers have the second core while hpcal has the first, and then MPI has both."""
    with ThreadPoolExecutor(WORKERS) as threads:
        [*threads.map(Case.prepare, cases)]
    alone = {case: others.seconds(case) for case in cases if case.feature.peer == "libEnsemble"}
    with ThreadPoolExecutor(1) as thread:
        waiting = {case: thread.submit(others.seconds, case) for case in cases if case not in alone}
        ours = {case: [case.by_command(), case.by_python()] for case in cases}
    for case in cases:
        feature, theirs = case.feature, alone[case] if case in alone else waiting[case].result()
        own = ours[case] + [
            case.by_command(partial(under_mpi, WORKERS + 1)) for _ in range(feature.has_workers)
        ]
        ratios = [
            (others.patience if other == float("inf") else other) / x
            for x, other in zip(own, theirs or (), strict=False)
        ]
        sign = ">" * bool(theirs and theirs[0] == float("inf"))
        cells = [
            f"{rounded(x)} s, {sign}{rounded(ratio)}x"
            for x, ratio in zip(own, ratios, strict=False)
        ] or [f"{rounded(x)} s" for x in own]
        line = " | ".join(
            [
                case.name,
                f"{case.size:,} {feature.unit}",
                *cells,
                *[""] * (3 - len(cells)),
                feature.peer,
            ]
        )
        click.echo(line, err=True)
        yield min(ratios, default=float("inf")), f"| {line} |"


@click.command(help=__doc__)
@click.option("--fortran", help="The command for one 20-year run of the authors' CZ model.")
@click.option("--fortran-folder", type=Path, help="Where to run it.")
@click.option("--pest", help="The program pestpp-swp.")
@click.option("--patience", default=60.0, show_default=True, help="Seconds for a peer's script.")
@click.option("--only", multiple=True, type=click.Choice([*FEATURES]))
@click.option("--small", is_flag=True, help="Leave out the large sizes.")
@first_seed_option
def main(only: tuple[str, ...], small: bool, first_seed: int, **options: Any) -> None:
    compileall.compile_dir(
        HERE.parent / "hpcal", quiet=1
    )  # as pip does, and has done for the peers
    with tempfile.TemporaryDirectory() as scratch:
        cases = [
            Case(name, size, first_seed, Path(scratch, f"{name}-{size}".replace(" ", "-")))
            for name in only or FEATURES
            for size in FEATURES[name].sizes[: 2 - small]
        ]
        lines = [line for _, line in sorted(rows(cases, Peers(**options)))]
    click.echo("| feature | size | CLI | Python | MPI | peer |\n" + "| --- " * 6 + "|")
    click.echo("\n".join(lines))


if __name__ == "__main__":
    main()

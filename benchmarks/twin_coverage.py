"""How often the 90% intervals of CZ twin experiments hold the truth, and how wide they are."""

import tempfile
import tomllib
from pathlib import Path

import click
import numpy as np
from loky import get_reusable_executor

import hpcal

TWIN = Path(__file__).parents[1] / "jobs" / "cz-twin.toml"


def trial(seed: int, folder: Path, climatology: Path | None) -> tuple[str, dict[str, float]]:
    job = tomllib.loads(TWIN.read_text())
    job["seed"] = seed
    job["observations"]["truth"]["gam2"] = np.random.default_rng(seed).uniform(0.6, 0.9)
    if climatology:
        job["model"]["climatology"] = climatology
    result = hpcal.calibrate(job, folder / f"{seed}.run", progress=False)
    return result.verdict, result.parameters["gam2"]


@click.command()
@click.option("--trials", default=100, show_default=True)
@click.option("--first-seed", default=1, show_default=True)
@click.option("--climatology", type=click.Path(exists=True, path_type=Path))
@click.option("--keep", type=click.Path(path_type=Path), help="Keep the runs in this folder.")
@click.option("--processes", type=int, help="[default: one a core]")
def main(
    trials: int, first_seed: int, climatology: Path | None, keep: Path | None, processes: int | None
) -> None:
    seeds, rows, verdicts = range(first_seed, first_seed + trials), [], []
    with tempfile.TemporaryDirectory() as scratch:
        executor = get_reusable_executor(processes)
        futures = [executor.submit(trial, s, keep or Path(scratch), climatology) for s in seeds]
        for seed, future in zip(seeds, futures, strict=True):
            verdict, row = future.result()
            verdicts.append(verdict)
            rows.append([row[key] for key in ("truth", "mean", "sd", "5%", "95%")])
            click.echo(
                f"{seed}: {row['truth']:.4f}, {row['mean']:.4f} ± {row['sd']:.4f}, {verdict}"
            )
    truth, mean, sd, low, high = np.transpose(rows)
    click.echo(f"90% intervals that hold the truth: {np.sum((low <= truth) & (truth <= high))}")
    click.echo(
        f"median sd {np.median(sd):.5f}; RMS error {np.sqrt(np.mean((mean - truth) ** 2)):.5f}"
    )
    click.echo(f"largest error {np.max(np.abs(mean - truth) / sd):.1f} sds")
    click.echo(", ".join(f"{name}: {verdicts.count(name)}" for name in sorted(set(verdicts))))


if __name__ == "__main__":
    main()

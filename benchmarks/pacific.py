"""jobs/cz-observed.toml by ces and by snpe: each result's climate, and a test on later years."""

from pathlib import Path
from typing import Any

import click
import numpy as np
from cz_climate import SPIN_UP_YEARS, figures, print_row
from trials import shipped

import hpcal
from hpcal.arrays import Floats
from hpcal.job.job import load_job
from hpcal.models.cz.grid import STEPS_PER_MONTH, STEPS_PER_YEAR
from hpcal.observations.enso import EnsoStatistics
from hpcal.observations.records import read_observations
from hpcal.observations.summaries import MonthlyMeans

METHODS = {"ces": {"name": "ces", "ensemble": 400, "iterations": 10}, "snpe": None}
YEARS, REPEATS, FITTED_MONTHS = 1000, 32, 600
OBSERVED_SD = 0.87  # K, in 1950-1999
STATISTICS = EnsoStatistics(0)


def long_runs(model: dict[str, Any], theta: dict[str, float]) -> list[Floats]:
    """The model is chaotic, so a slightly different kick gives another run of the same climate."""
    settings = model | {"years": SPIN_UP_YEARS + YEARS, "precision": "float64"}
    built, rng = load_job({"model": settings}).model.build(), np.random.default_rng(0)
    return [
        built.run(theta | {"kick": 0.25 + 0.001 * n}, rng, False)["output"] for n in range(REPEATS)
    ]


def pieces(output: Floats, months: int) -> Floats:
    """The statistics of stretches as long as a record, which begin ten years apart."""
    series = MonthlyMeans(SPIN_UP_YEARS * STEPS_PER_YEAR - 2, STEPS_PER_MONTH, 12 * YEARS)(output)
    return np.array(
        [STATISTICS(series[n : n + months]) for n in range(0, len(series) - months, 120)]
    )


def misfit(values: Floats, runs: Floats, sds: Floats | None = None) -> Floats:
    sds = runs.std(axis=0) if sds is None else sds
    return np.sum(((values - runs.mean(axis=0)) / sds) ** 2, axis=-1)


@click.command(help=__doc__)
@click.option("--record", type=Path, required=True, help="NOAA CPC's ersst5.nino.mth.91-20.ascii")
@click.option("--out", type=Path, required=True, help="A folder for the runs, which resume.")
@click.option("--climatology", type=Path, help="Another mean state.")
@click.option(
    "--method", "methods", multiple=True, default=[*METHODS], type=click.Choice([*METHODS])
)
@click.option("--workers", type=int)
@click.option("--seed", default=1, show_default=True)
def main(
    record: Path,
    out: Path,
    climatology: Path | None,
    methods: list[str],
    workers: int | None,
    seed: int,
) -> None:
    job = shipped("cz-observed", seed)
    job["model"] |= {"climatology": climatology} if climatology else {}
    fitted = np.array([*job["observations"]["statistics"].values()])
    table = {"file": record, "column": "NINO3.4", "start": "2000-01"}
    later = read_observations(
        load_job({"model": job["model"], "observations": table}).observations
    ).values
    results = {
        name: hpcal.calibrate(
            job | {"method": METHODS[name] or job["method"]}, out / name, workers=workers
        )
        for name in methods
    }
    for name in job["parameters"]:
        rows = [result.parameters[name] for result in results.values()]
        print_row(
            name, *("{mean:.3g} ({5%:.3g} to {95%:.3g}); {map:.3g}".format(**row) for row in rows)
        )

    print_row(
        "at",
        "sd",
        "peak",
        "runs with both right",
        "misfit",
        "by run",
        "in the standard's sds",
        "later years",
        "stretches as far out",
    )
    columns, standard_sds = [], None
    points: dict[str, dict[str, float]] = {"standard": {}}
    for name, result in results.items():
        points[f"{name}, mean"] = {key: row["mean"] for key, row in result.parameters.items()}
        points[f"{name}, MAP"] = result.best
    for name, theta in points.items():
        outputs = long_runs(job["model"], theta)
        each = [pieces(output, FITTED_MONTHS) for output in outputs]
        pooled, short = (
            np.concatenate(each),
            np.concatenate([pieces(x, len(later)) for x in outputs]),
        )
        standard_sds = pooled.std(axis=0) if standard_sds is None else standard_sds
        peaks, sds = np.array([figures(output)[:2] for output in outputs], float).T
        own, test = [misfit(fitted, one) for one in each], misfit(STATISTICS(later), short)
        print_row(
            name,
            f"{sds.min():.2f}-{sds.max():.2f}",
            f"{peaks.min():.1f}-{peaks.max():.1f}",
            f"{np.sum((np.abs(sds / OBSERVED_SD - 1) <= 0.15) & (peaks >= 3) & (peaks <= 5))}",
            f"{misfit(fitted, pooled):.1f}",
            f"{min(own):.0f}-{max(own):.0f}",
            f"{misfit(fitted, pooled, standard_sds):.1f}",
            f"{test:.1f}",
            f"{np.mean(misfit(short, short) >= test):.0%}",
        )
        columns.append(
            [f"{m:.2f} ± {sd:.2f}" for m, sd in zip(pooled.mean(0), pooled.std(0), strict=True)]
        )
    for name, first, second, *cells in zip(
        STATISTICS.names, fitted, STATISTICS(later), *columns, strict=True
    ):
        print_row(name, f"{first:.2f}", f"{second:.2f}", *cells)


if __name__ == "__main__":
    main()

"""Prints how the Cane-Zebiak model's Niño-3.4 behaves on a mean state."""

from pathlib import Path

import click
import numpy as np
from scipy.signal import welch

from hpcal.arrays import Floats
from hpcal.errors import BadInput, FailedRun
from hpcal.models.cz import mean_state
from hpcal.models.cz.engine import Engine
from hpcal.models.cz.grid import STEPS_PER_YEAR

CASES = (("cycle", 0.75), ("july", 0.6), ("july", 0.75), ("july", 0.9), ("annual", 0.75))
COLUMNS = ("season", "gam2", "peak, years", "sd, °C", "sd by 20 years", "in 2-8 years", "mean, °C")
SPIN_UP_YEARS = 20
SEGMENT_YEARS = 40
AT_REST = 0.05  # °C of sd; the spectrum of anything weaker means nothing


def figures(nino34: Floats) -> list[str]:
    """All but the mean describe the series less its own mean annual cycle."""
    by_year = nino34.reshape(-1, STEPS_PER_YEAR)[SPIN_UP_YEARS:]
    anomaly = by_year - by_year.mean(axis=0)
    spreads = [anomaly[start : start + 20].std() for start in range(0, len(anomaly) - 19, 20)]
    segment = SEGMENT_YEARS * STEPS_PER_YEAR
    frequency, power = welch(anomaly.ravel(), STEPS_PER_YEAR, nperseg=segment, nfft=4 * segment)
    peak = share = "-"
    if anomaly.std() > AT_REST:
        peak = f"{1 / frequency[1 + np.argmax(power[1:])]:.1f}"
        share = f"{power[(frequency >= 1 / 8) & (frequency <= 1 / 2)].sum() / power.sum():.0%}"
    spread = f"{min(spreads):.2f}-{max(spreads):.2f}"
    return [peak, f"{anomaly.std():.2f}", spread, share, f"{by_year.mean():.2f}"]


def print_row(*cells: object) -> None:
    click.echo("| " + " | ".join(map(str, cells)) + " |")


@click.command(help=__doc__)
@click.option(
    "--climatology",
    type=click.Path(exists=True, path_type=Path),
    default=mean_state.SHIPPED,
    help="A netCDF file or a folder of classic files, in place of the shipped mean state.",
)
@click.option(
    "--years",
    type=click.IntRange(min=SEGMENT_YEARS),
    default=1000,
    show_default=True,
    help=f"Years measured, after {SPIN_UP_YEARS} of spin-up.",
)
def main(climatology: Path, years: int) -> None:
    try:
        state = mean_state.read(climatology)
    except BadInput as error:
        raise click.BadParameter(str(error), param_hint="--climatology") from None
    print_row(*COLUMNS)
    print_row(*["---"] * len(COLUMNS))
    for season, gam2 in CASES:
        engine = Engine(mean_state.phases(state, season), "float64")
        try:
            run = engine.run({"gam2": gam2}, (SPIN_UP_YEARS + years) * STEPS_PER_YEAR)
        except FailedRun as error:
            print_row(season, gam2, error)
        else:
            print_row(season, gam2, *figures(run["output"]))


if __name__ == "__main__":
    main()

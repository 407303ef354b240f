"""The command line. It parses and prints; the work is in the Python API."""

import json
import shlex
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import click

import hpcal
from hpcal import collector, stop
from hpcal.errors import Stopped
from hpcal.submission.options import parse


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError, click.ClickException, click.exceptions.Exit:
            raise  # click's to report
        except (Exception, Stopped) as error:
            sys.exit(stop.announce(error))


class SbatchCommand(click.Command):
    """Sets sbatch's options aside in `ctx.obj`: click cannot tell their values from arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        known = {name for parameter in self.get_params(ctx) for name in parameter.opts}
        options, others = parse(args, switches={"dry-run"})
        ctx.obj = [str(option) for option in options if f"--{option.name}" not in known]
        ours = [str(option) for option in options if f"--{option.name}" in known]
        return super().parse_args(ctx, [*ours, "--", *others])


def _show(result: Any, as_json: bool, formatter: str) -> None:
    if result is not None:  # None on a worker rank
        module, name = formatter.split(".")
        as_text = getattr(import_module(f"hpcal.text.{module}"), name)
        click.echo(json.dumps(result.to_dict(), indent=2) if as_json else as_text(result))


def _assignments(
    ctx: click.Context, _: click.Parameter, texts: tuple[str, ...]
) -> dict[str, float]:
    values = {}
    for text in texts:
        try:
            name, value = text.rsplit("=", 1)
            values[name.strip()] = float(value)
        except ValueError:
            raise click.BadParameter(f"{text!r} is not NAME=NUMBER") from None
    return values


def _numbers(ctx: click.Context, _: click.Parameter, text: str | None) -> list[float] | None:
    if text is None:
        return None
    # One kind of separator, so that a decimal comma cannot pass for one.
    separator = next((mark for mark in ";," if mark in text), None)
    try:
        return [*map(float, text.strip().strip("[],;").split(separator))]
    except ValueError:
        raise click.BadParameter(
            f"{text!r:.60} is not a list of numbers, like 0.5,1.2,-3"
        ) from None


PATH = click.Path(path_type=Path)
workers_option = click.option(
    "--workers",
    type=click.IntRange(min=1),
    help="Start this many local workers, without a launcher.",
)
job_argument = click.argument("job", type=PATH, default="hpcal.toml")
run_option = click.option(
    "--out", type=PATH, metavar="RUN", help="The run folder [<job name>.run beside JOB]."
)
run_argument = click.argument("run", type=PATH)
set_option = click.option(
    "--set",
    "values",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_assignments,
    help="Hold a parameter at a value. May be repeated.",
)
parameters_option = click.option(
    "--parameters", "-p", metavar="NAME", multiple=True, help="Show only this one. May be repeated."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="hpcal")
def main() -> None:
    """Calibrate a simulator against observations, with honest uncertainty."""
    collector.relax()


@main.command()
@click.argument("template", default="command")
@click.option("--out", type=PATH, default=".", metavar="FOLDER", help="Where to write [here].")
def init(template: str, out: Path) -> None:
    """Write a commented job that runs as it is.

    TEMPLATE is command (a program with a namelist), python, or cz (the built-in ENSO model).
    """
    for path in hpcal.init(template, out):
        click.echo(f"wrote {click.format_filename(path)}")
    job = "" if out == Path() else f" {shlex.quote(str(out / 'hpcal.toml'))}"
    click.echo(f"Next: hpcal calibrate{job} --dry-run")


@main.command()
@job_argument
@run_option
@workers_option
@click.option(
    "--dry-run", is_flag=True, help="Check the job, run the model once, and estimate the cost."
)
@json_option
@stop.as_a_command()
def calibrate(
    job: Path, out: Path | None, workers: int | None, dry_run: bool, as_json: bool
) -> None:
    """Run the job, or resume it. Works under srun and mpiexec."""
    if dry_run:
        _show(hpcal.dry_run(job, out, workers=workers), as_json, "planning.dry_run_text")
    else:
        _show(hpcal.calibrate(job, out, workers=workers), as_json, "results.calibrated_text")


@main.command()
@job_argument
@run_option
@click.option("--results", type=PATH, metavar="FILE.csv", help="A table of runs to take in.")
@click.option("--next", type=PATH, metavar="FILE.csv", help="The table to write [RUN/next.csv].")
@json_option
@stop.as_a_command()
def design(job: Path, out: Path | None, as_json: bool, **tables: Any) -> None:
    """Write the runs that a boed job wants next, for you to make.

    Add each run's outputs to its row, or `failed`, and bring the table back as --results. The
    first table may also hold runs that you have already.
    """
    _show(hpcal.design(job, out, **tables), as_json, "planning.design_text")


@main.command(cls=SbatchCommand)
@job_argument
@run_option
@click.option("-N", "--nodes", metavar="N", help="The number of nodes.")
@click.option("-n", "--ntasks", type=click.IntRange(min=1), help="The number of ranks.")
@click.option("-t", "--time", metavar="LIMIT", help="Of one attempt: minutes, or H:MM:SS.")
@click.option("--mpi", metavar="TYPE", help="srun's --mpi [that of the MPI library in use].")
@click.option("--dry-run", is_flag=True, help="Print the script; write and submit nothing.")
@click.pass_obj
def submit(sbatch_options: list[str], /, job: Path, out: Path | None, **settings: Any) -> None:
    """Queue the job with Slurm.

    It requeues itself until the run is finished, unless you pass --no-requeue. Other options,
    such as --partition or --mem, go on to sbatch.
    """
    submission = hpcal.submit(job, out, options=sbatch_options, **settings)
    if submission.remarks:
        click.echo(submission.remarks, err=True)
    if settings["dry_run"]:
        click.echo(submission.text, nl=False)
    elif submission.job_id:
        click.echo(f"Submitted batch job {submission.job_id}")
        for label in "log", "script", "run":
            click.echo(f"{label + ':':8}{click.format_filename(getattr(submission, label))}")


@main.command()
@click.argument("job", type=PATH)
@click.option("--out", type=PATH, metavar="FILE.nc", required=True, help="The file to write.")
@set_option
@click.option("--draws", type=int, help="Run this many draws from the prior.")
@click.option("--fields", is_flag=True, help="Also write the model's fields.")
@workers_option
@stop.as_a_command()
def simulate(job: Path, out: Path, **options: Any) -> None:
    """Run the model alone."""
    hpcal.simulate(job, out, **options)


@main.command()
@run_argument
@click.argument("job", type=PATH, required=False)
@click.option("--values", metavar="X,Y,...", callback=_numbers, help="The new observations.")
@click.option("--draws", type=int, help="The size of the sample [that of the run].")
@click.option("--out", type=PATH, metavar="FILE.nc", help="Also write the posterior.")
@json_option
def infer(run: Path, values: list[float] | None, as_json: bool, **options: Any) -> None:
    """Answer new observations from a finished npe run, without simulating or training.

    They are the --values, or else the [observations] of JOB, which needs no other table.
    """
    _show(hpcal.infer(run, values, **options), as_json, "results.summary_text")


@main.command()
@run_argument
@json_option
def status(run: Path, as_json: bool) -> None:
    """Show how far a run is."""
    _show(hpcal.status(run), as_json, "results.status_text")


@main.command()
@run_argument
@json_option
def summary(run: Path, as_json: bool) -> None:
    """Show a run's posterior and diagnostics."""
    _show(hpcal.summary(run), as_json, "results.summary_text")


@main.command()
@run_argument
@click.argument("kinds", metavar="[KIND]...", nargs=-1)
@click.option("--out", type=PATH, help="A folder [RUN/plots], or for one kind its file.")
@click.option("--format", metavar="png|pdf|svg", help="[png]")
@parameters_option
@json_option
def plot(run: Path, kinds: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Draw a run's figures: all that it has, or those KINDs.

    They are marginals, pairs, predictive, ranks, coverage, paths, misfit, designs, emulator,
    training and workers; and for the cz model nino34, spectrum, hovmoller and sst. RUN may also be
    a file of predict or simulate.
    """
    _show(hpcal.plot(run, kinds, **options), as_json, "analysis.plots_text")


@main.command()
@run_argument
@click.option("--draws", type=int, help="Run this many posterior draws [200, or the run's budget].")
@click.option("--map", is_flag=True, help="Run once, at the MAP.")
@click.option("--years", type=float, help="Run the cz model for this long.")
@set_option
@click.option("--fields", is_flag=True, help="Also write the model's fields.")
@click.option("--job", type=PATH, help="The run's job, moved or with another [model].")
@workers_option
@json_option
@stop.as_a_command()
def predict(run: Path, as_json: bool, **options: Any) -> None:
    """Run the real model at the posterior, into RUN/predictions. Works under srun and mpiexec."""
    _show(hpcal.predict(run, **options), as_json, "analysis.prediction_text")


@main.command()
@run_argument
@click.option("--trials", type=int, help="Twin experiments; a verdict takes 50 [0; for npe 500].")
@click.option("--draws", type=int, help="Runs for the predictive check [200, or the run's budget].")
@click.option("--job", type=PATH, help="The run's job, if its files have moved.")
@click.option("--dry-run", is_flag=True, help="Only print the cost.")
@workers_option
@json_option
@stop.as_a_command()
def check(run: Path, as_json: bool, **options: Any) -> None:
    """Test the posterior against the real model. Works under srun and mpiexec.

    Each trial repeats the whole calibration, unless the run is one of npe from the prior.
    """
    _show(hpcal.check(run, **options), as_json, "analysis.check_text")


@main.command()
@click.argument("runs", metavar="RUN...", type=PATH, nargs=-1, required=True)
@click.option("--reference", type=PATH, metavar="FILE", help="Draws to score against, or a run.")
@click.option("--out", type=PATH, metavar="FIGURE", help="[plots/compare.png in the first RUN]")
@parameters_option
@json_option
def compare(runs: tuple[Path, ...], as_json: bool, **options: Any) -> None:
    """Overlay posteriors, score how far apart they are, and show what each cost."""
    _show(hpcal.compare(*runs, **options), as_json, "analysis.comparison_text")


@main.command()
@run_argument
@click.option("--out", type=PATH, metavar="FILE", required=True, help=".csv, .nc, .toml or .nml")
@click.option("--what", metavar="draws|simulations|best", help="[draws; for .toml and .nml, best]")
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@json_option
def export(run: Path, as_json: bool, **options: Any) -> None:
    """Write the draws, all the simulations, or the best parameters."""
    _show(hpcal.export(run, **options), as_json, "analysis.export_text")


@main.command()
@run_argument
@click.option("--out", type=PATH, metavar="FILE.html", help="[RUN/report.html]")
@json_option
def report(run: Path, out: Path | None, as_json: bool) -> None:
    """Write one page with the verdict, the figures and the provenance."""
    _show(hpcal.report(run, out), as_json, "analysis.report_text")

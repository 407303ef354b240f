"""posterior.nc, in ArviZ's layout."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcal.arrays import Floats
from hpcal.errors import Damaged
from hpcal.store import hdf5
from hpcal.store.files import replacing
from hpcal.store.netcdf import (
    add_sample,
    add_variable,
    creating,
    described,
    set_attributes,
    variable_name,
)
from hpcal.store.record import Record
from hpcal.store.seals import glance, seal
from hpcal.store.versions import library_versions

if TYPE_CHECKING:
    from hpcal.methods import Conclusion, Traces
    from hpcal.priors import Prior

_TRACE_DIMENSIONS = {"design": ["round"], "training": ["lesson"], "emulator": ["run", "output"]}


@dataclass(frozen=True)
class StoredPosterior:
    diagnostics: dict[str, Any]
    draws: dict[str, Floats]  # each (chain, draw)
    # By parameter: any of map, narrowing, r_hat, ess, best_fit and truth.
    notes: dict[str, dict[str, float]]
    latents: list[str]  # of the names above, those that are no parameters
    units: dict[str, str]

    @staticmethod
    def of(
        result: Conclusion, record: Record, prior: Prior, truth: Mapping[str, float]
    ) -> StoredPosterior:
        names, latents = prior.names, record.job.get("latent", [])
        figures = result.by_parameter
        if "best_fit" not in figures:
            spread = prior.scaled(result.draws).std(axis=(0, 1))
            figures = figures | {"narrowing": _narrowing(prior.scaled_sds, spread)}
        notes = {
            name: {key: float(values[i]) for key, values in figures.items()}
            for i, name in enumerate(names)
        }
        draws = _by_name(names, result.draws)
        if result.latent is not None and result.latent_prior is not None:
            draws |= _by_name(latents, result.latent)
            ratios = _narrowing(result.latent_prior.std(axis=0), result.latent.std(axis=(0, 1)))
            for name, ratio in zip(latents, ratios.tolist(), strict=True):
                notes[name] = {"map": _commonest(draws[name]), "narrowing": ratio}
        for name in notes.keys() & truth.keys():
            notes[name]["truth"] = truth[name]
        units = {name: record.units[name] for name in draws if name in record.units}
        return StoredPosterior(result.diagnostics, draws, notes, latents, units)


def _by_name(names: list[str], values: Floats) -> dict[str, Floats]:
    return dict(zip(names, np.moveaxis(values, -1, 0), strict=True))


def _narrowing(before: Floats, after: Floats) -> Floats:
    return np.divide(before, after, out=np.ones(len(after)), where=after > 1e-15 * before)


def _commonest(draws: Floats) -> float:
    """The median of the shortest interval that holds a third of them."""
    values, count = np.sort(draws, axis=None), draws.size // 3
    return float(values[np.argmin(values[count:] - values[:-count]) + count // 2])


def write_posterior(
    path: Path,
    record: Record,
    result: Conclusion,
    prior: Prior,
    truth: Mapping[str, float],
    **facts: Any,
) -> None:
    findings = {
        "inference_library": "hpcal",
        "method": record.job["method.name"],
        "verdict": result.verdict,
        "warnings": json.dumps(result.warnings),
        "diagnostics": json.dumps(result.diagnostics),
    }
    stored = StoredPosterior.of(result, record, prior, truth)
    before = _by_name(prior.names, prior.even_draws[None])
    if result.latent_prior is not None:
        before |= _by_name(stored.latents, result.latent_prior[None])
    with replacing(path) as temporary:
        with creating(temporary) as file:
            origin = {"job": json.dumps(record.job), "versions": json.dumps(library_versions())}
            set_attributes(file, **findings, **origin, threads=record.job["method.threads"])
            set_attributes(
                posterior := add_sample(file.create_group("posterior"), stored.draws), **findings
            )
            for name, notes in stored.notes.items():
                labels = described(name, stored.units.get(name))
                set_attributes(posterior[variable_name(name)], **notes, **labels)
            add_sample(file.create_group("prior"), before)
            add_sample(file.create_group("sample_stats"), result.sample_stats)
            for name, variables in result.traces.items():
                group, dimensions = file.create_group(name), _TRACE_DIMENSIONS[name]
                for key, values in variables.items():
                    add_variable(group, key, dimensions[-values.ndim :], values)

            observed, data = record.observed, file.create_group("observed_data")
            add_variable(data, "output", ["output"], observed.names)
            add_variable(data, "summary", ["output"], observed.values)
            add_variable(data, "noise_sd", ["output"], np.sqrt(observed.noise.variances))
            if len(observed.series):
                add_variable(data, "series", ["value"], observed.series)
        facts |= {"verdict": result.verdict, "warnings": result.warnings}
        seal(temporary, facts | {"has_estimator": result.estimator is not None})


def is_answer(path: Path) -> bool:
    """Written by `infer`, and so resting on no batches of its own."""
    with suppress(Damaged, OSError):
        return glance(path).get("batches") == 0
    return False


def read_posterior(path: Path) -> StoredPosterior:
    with hdf5.reading(path) as file:  # h5netcdf would take 5 ms for each variable
        job = json.loads(file.attrs["job"])
        names = job["parameters"] + (latents := job.get("latent", []))
        variables = {name: file["posterior"][variable_name(name)] for name in names}
        keys = "best_fit", "map", "narrowing", "r_hat", "ess", "truth"
        return StoredPosterior(
            json.loads(file.attrs["diagnostics"]),
            {name: variable[()] for name, variable in variables.items()},
            {
                name: {key: variable.attrs[key].item() for key in keys if key in variable.attrs}
                for name, variable in variables.items()
            },
            latents,
            {n: v.attrs["units"].decode() for n, v in variables.items() if "units" in v.attrs},
        )


def read_groups(path: Path) -> Traces:
    """The method's traces, and the draws of the `prior`."""
    with hdf5.reading(path) as file:
        return {
            name: {key: dataset[()] for key, dataset in file[name].items()}
            for name in ("prior", *_TRACE_DIMENSIONS)
            if name in file
        }

"""posterior.nc, in ArviZ's layout."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5netcdf
import numpy as np

from hpcal.arrays import Floats
from hpcal.errors import Damaged
from hpcal.store import hdf5
from hpcal.store.files import replacing
from hpcal.store.netcdf import add_variable, creating, set_attributes
from hpcal.store.record import Record, library_versions
from hpcal.store.seals import glance, seal

if TYPE_CHECKING:
    from hpcal.methods import Conclusion


@dataclass(frozen=True)
class StoredPosterior:
    diagnostics: dict[str, Any]
    draws: dict[str, Floats]  # each (chain, draw)
    notes: dict[str, dict[str, float]]  # by parameter: any of r_hat, ess, best_fit and truth
    latents: list[str]  # of the names above, those that are no parameters

    @staticmethod
    def of(
        result: "Conclusion", job: Mapping[str, Any], truth: Mapping[str, float]
    ) -> "StoredPosterior":
        """`job` is its identity."""
        names, latents = job["parameters"], job.get("latent", [])
        notes = {
            name: {key: float(values[i]) for key, values in result.by_parameter.items()}
            | ({"truth": truth[name]} if name in truth else {})
            for i, name in enumerate(names)
        }
        draws = dict(zip(names, np.moveaxis(result.draws, -1, 0), strict=True))
        if result.latent is not None:
            draws |= zip(latents, np.moveaxis(result.latent, -1, 0), strict=True)
            notes |= {name: {"truth": truth[name]} if name in truth else {} for name in latents}
        return StoredPosterior(result.diagnostics, draws, notes, latents)


def write_posterior(
    path: Path, record: Record, result: "Conclusion", truth: Mapping[str, float], batches: int
) -> None:
    findings = {
        "inference_library": "hpcal",
        "method": record.job["method.name"],
        "verdict": result.verdict,
        "warnings": json.dumps(result.warnings),
        "diagnostics": json.dumps(result.diagnostics),
    }
    with replacing(path) as temporary:
        with creating(temporary) as file:
            origin = {"job": json.dumps(record.job), "versions": json.dumps(library_versions())}
            set_attributes(file, **findings, **origin, threads=record.job["method.threads"])

            def sampled_group(name: str) -> h5netcdf.Group:
                group = file.create_group(name)
                for axis, size in zip(("chain", "draw"), result.draws.shape, strict=False):
                    add_variable(group, axis, [axis], np.arange(size))
                return group

            posterior = sampled_group("posterior")
            set_attributes(posterior, **findings)
            stored = StoredPosterior.of(result, record.job, truth)
            for name, draws in stored.draws.items():
                add_variable(posterior, name, ["chain", "draw"], draws, **stored.notes[name])
            if result.log_density is not None:
                statistics = sampled_group("sample_stats")
                add_variable(statistics, "lp", ["chain", "draw"], result.log_density)

            if gains := result.diagnostics.get("information_gain"):
                design = file.create_group("design")
                add_variable(design, "round", ["round"], 1 + np.arange(len(gains)))
                add_variable(
                    design, "information_gain", ["round"], np.array(gains, float), units="nat"
                )

            observed, data = record.observed, file.create_group("observed_data")
            add_variable(data, "output", ["output"], observed.names)
            add_variable(data, "summary", ["output"], observed.values)
            add_variable(data, "noise_sd", ["output"], np.sqrt(observed.noise.variances))
        facts = {"verdict": result.verdict, "warnings": result.warnings, "batches": batches}
        seal(temporary, facts | {"has_estimator": result.estimator is not None})


def is_answer(path: Path) -> bool:
    """Written by `infer`, and so resting on no batches of its own."""
    with suppress(Damaged, OSError):
        return glance(path).get("batches") == 0
    return False


def read_posterior(path: Path) -> StoredPosterior:
    with hdf5.reading(path) as container, h5netcdf.File(container, "r") as file:
        variables = {name: v for name, v in file["posterior"].variables.items() if v.ndim == 2}
        return StoredPosterior(
            json.loads(file.attrs["diagnostics"]),
            {name: variable[:] for name, variable in variables.items()},
            {
                name: {key: float(value) for key, value in variable.attrs.items()}
                for name, variable in variables.items()
            },
            json.loads(file.attrs["job"]).get("latent", []),
        )

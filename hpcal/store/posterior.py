"""posterior.nc, in ArviZ's layout."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import netCDF4
import numpy as np

from hpcal.arrays import Floats
from hpcal.errors import HpcalError
from hpcal.store.netcdf import add_variable, creating

if TYPE_CHECKING:
    from hpcal.methods import Conclusion, Problem


@dataclass(frozen=True)
class StoredPosterior:
    method: str
    verdict: str
    warnings: list[str]
    diagnostics: dict[str, Any]
    draws: dict[str, Floats]  # each (chain, draw)
    notes: dict[str, dict[str, float]]  # by parameter: any of r_hat, ess, best_fit and truth


def write_posterior(
    path: Path, method: str, problem: "Problem", result: "Conclusion", truth: Mapping[str, float]
) -> None:
    findings = {
        "inference_library": "hpcal",
        "method": method,
        "verdict": result.verdict,
        "warnings": json.dumps(result.warnings),
        "diagnostics": json.dumps(result.diagnostics),
    }
    with creating(path) as file:
        file.setncatts(findings)

        def sampled_group(name: str) -> netCDF4.Group:
            group = file.createGroup(name)
            for axis, size in zip(("chain", "draw"), result.draws.shape, strict=False):
                add_variable(group, axis, [axis], np.arange(size))
            return group

        posterior = sampled_group("posterior")
        posterior.setncatts(findings)
        for i, name in enumerate(problem.prior.names):
            notes = {key: values[i] for key, values in result.by_parameter.items()}
            notes |= {"truth": truth[name]} if name in truth else {}
            add_variable(posterior, name, ["chain", "draw"], result.draws[..., i], **notes)
        if result.log_density is not None:
            add_variable(sampled_group("sample_stats"), "lp", ["chain", "draw"], result.log_density)

        observed, data = problem.observed, file.createGroup("observed_data")
        add_variable(data, "output", ["output"], observed.names)
        add_variable(data, "summary", ["output"], observed.values)
        add_variable(data, "noise_sd", ["output"], np.sqrt(observed.noise.variances))


def read_posterior(path: Path, with_draws: bool = True) -> StoredPosterior:
    try:
        file = netCDF4.Dataset(path)
    except OSError as error:
        raise HpcalError(
            f"{path} is damaged ({error.strerror}); delete it and calibrate again"
        ) from None
    with file:
        file.set_auto_mask(False)
        group = file["posterior"]
        variables = {name: v for name, v in group.variables.items() if v.ndim == 2}
        return StoredPosterior(
            file.method,
            file.verdict,
            json.loads(file.warnings),
            json.loads(file.diagnostics),
            {name: variable[:] for name, variable in variables.items() if with_draws},
            {
                name: {key: float(variable.getncattr(key)) for key in variable.ncattrs()}
                for name, variable in variables.items()
            },
        )

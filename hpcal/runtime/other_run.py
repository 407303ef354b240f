"""The run that `method.reuse` names: whether it is of this model, and what it has to offer."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hpcal import stop
from hpcal.arrays import Floats, Mask
from hpcal.errors import BadInput, Damaged
from hpcal.job.identities import changed_keys, describe_changes
from hpcal.job.job import Job
from hpcal.job.observations import FILE_KEYS
from hpcal.priors import Prior
from hpcal.store import hdf5
from hpcal.store.inventory import RunFolder
from hpcal.store.offer import Offer, as_keys
from hpcal.store.record import Record, read_record
from hpcal.store.seals import Map, glance

MOST_VALUES = 5_000_000  # of parameters on offer, of either kind, unless the plan has room for more
_WITHOUT_EFFECT = {"model.timeout", "model.fields", "model.noisy"}
_RECORD_KEYS = "file", *FILE_KEYS, "start", "end", "anomalies", "running_mean"
_PERIOD = tuple(f"observations.{key}" for key in _RECORD_KEYS)


def _under(identity: dict[str, Any], *prefixes: str) -> dict[str, Any]:
    return {key: value for key, value in identity.items() if key.startswith(prefixes)}


def _model(identity: dict[str, Any]) -> dict[str, Any]:
    keys = _under(identity, "model.").keys() - _WITHOUT_EFFECT
    if "model.external" in identity:  # these say which column of a table is which output
        keys |= {*identity} & {"observations.statistics", "latent"} | {*_under(identity, "latent.")}
    return {key: identity[key] for key in keys} | {"parameters": sorted(identity["parameters"])}


def origin_of(record: Record) -> dict[str, Any]:
    """All that decides what a run stores for given parameters."""
    observed = record.observed
    return {
        "model": _model(record.job),
        "order": record.job["parameters"],
        "fields": record.job["model.fields"],
        "seed": record.model_seed,
        "summary": [
            _under(record.job, "summary.", "latent", *_PERIOD),
            observed.names,
            len(observed.series),
        ],
    }


@contextmanager
def reading_other() -> Iterator[None]:
    """Its damage is not this run's to mend."""
    try:
        yield
    except Damaged as error:
        raise BadInput(f"method.reuse: {error}. Calibrate that run again, which mends it") from None


class OtherRun:
    """Making one checks the run's record and seals. Nothing here writes."""

    def __init__(self, path: Path, job: Job, own: RunFolder) -> None:
        self.job, self.identity, self.folder = job, job.identity(), RunFolder(path)
        if own.path.resolve().is_relative_to(path.resolve()):
            raise BadInput(
                f"method.reuse: this run would be stored in {path}, the folder that it reuses; "
                "choose a new folder with --out"
            )
        if not path.exists():
            raise BadInput(f"method.reuse: {path} does not exist")
        if not (path.is_dir() and (record := read_record(self.folder))):
            raise BadInput(f"method.reuse: {path} is not a run folder with an intact run.h5")
        self.record = record
        theirs, ours = _model(record.job), _model(self.identity)
        if changed := changed_keys(theirs, ours):
            raise self._another_model(describe_changes(changed, theirs, ours))
        with reading_other():
            for damage in self.folder.tally().damage:
                raise Damaged(damage)

    def _another_model(self, changes: str) -> BadInput:
        return BadInput(f"method.reuse: {self.folder.path} holds runs of another model ({changes})")

    def offer(self, output_length: int | None, spread: Map) -> Offer:
        """Every byte of its finished batches is checked, so that no damage shows up later."""
        prior, theirs = self.job.prior, self.record.job
        most = max(self.job.plan().simulations, MOST_VALUES // len(prior))
        has_same_prior = _under(theirs, "parameters.") == _under(self.identity, "parameters.")
        lacks_fields = self.identity["model.fields"] and not theirs["model.fields"]
        # A row holds the parameters, the batch, the member, and whether it is sound.
        draws: Floats = np.empty((0, len(prior) + 3))
        others = draws
        checksums: dict[int, str] = {}
        for index in [] if lacks_fields else self.folder.gathered():
            stop.check()
            with reading_other():
                rows = self._rows(index, output_length, spread)
                facts = glance(self.folder.batch_file(index))
            checksums[index] = facts["parameters"]
            drawn, rest = np.split(rows, [facts["prior_draws"] * has_same_prior])
            draws = np.concatenate([draws, drawn])[:most]
            others = np.concatenate([others, rest[_is_allowed(prior, rest[:, :-3])]])[-most:]
        rows = np.concatenate([draws, others])
        distinct = np.sort(np.unique(as_keys(rows[:, :-3]), return_index=True)[1])
        if lacks_fields:
            why_none = "has not stored the fields that this job asks for"
        elif not len(rows):
            why_none = "has no run within this prior" if checksums else "had no finished batch"
        else:
            kind = "run" if len(draws) else "draw of this prior, and no other run"
            why_none = f"has no {kind} that the method can use"
        return Offer(
            rows[distinct, :-3],
            rows[distinct, -3:-1].astype(int),
            rows[distinct, -1].astype(bool),
            int(np.sum(distinct < len(draws))),
            [checksums.get(index, "") for index in range(max(checksums, default=-1) + 1)],
            origin_of(self.record),
            theirs.get("model.timeout"),
            f"{self.folder.path.name} {why_none}",
        )

    def _rows(self, index: int, output_length: int | None, spread: Map) -> Floats:
        with hdf5.reading(self.folder.batch_file(index), spread) as file:
            theta, sound = file["parameters"][()], file["sound"][()]
            length = file["output"].shape[1] if sound.any() else output_length
        if output_length not in (None, length):  # a record can set the length of a run
            raise self._another_model(f"a run gave {length} values, and gives {output_length}")
        order = [*map(self.record.job["parameters"].index, self.identity["parameters"])]
        return np.c_[theta[:, order], np.full(len(theta), index), np.arange(len(theta)), sound]


def _is_allowed(prior: Prior, theta: Floats) -> Mask:
    with np.errstate(all="ignore"):  # the logarithm of what is not positive
        return np.isfinite(prior.log_density(prior.standardised(theta)))

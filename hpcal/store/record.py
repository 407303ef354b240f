"""run.h5: the job that a run belongs to, its observations, and its plans."""

from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any

from hpcal.covariance import Covariance
from hpcal.errors import Damaged, HpcalError
from hpcal.methods import DesignPlan, KalmanPlan, Observed, Plan, RoundsPlan
from hpcal.store import hdf5
from hpcal.store.inventory import RunFolder
from hpcal.store.offer import Offer
from hpcal.store.versions import library_versions

_OBSERVED = [entry.name for entry in fields(Observed) if entry.name not in ("noise", "floor")]
_SOURCE = "source."
_OFFER_KEYS = {entry.name: f"offer.{entry.name}" for entry in fields(Offer)}


@dataclass(frozen=True)
class Record:
    job: dict[str, Any]  # its identity
    observed: Observed
    plans: dict[int, Plan]  # by the first batch that each proposes; an extension adds one
    versions: dict[str, str] = field(default_factory=library_versions)
    offer: Offer | None = None  # of the run that it reuses
    units: dict[str, str] = field(default_factory=dict)
    source: dict[str, Any] = field(default_factory=dict)  # what makes the job again

    @property
    def model_seed(self) -> int:
        """Not that of any run that is reused, though the job's seed may be."""
        return int(self.job["seed"]) + ((self.offer.salt if self.offer else 0) << 64)

    @property
    def plan(self) -> Plan:
        return self.plans[max(self.plans)]

    def plan_for(self, batch: int) -> Plan:
        return self.plans[max(first for first in self.plans if first <= batch)]


def write_record(folder: RunFolder, record: Record) -> None:
    observed = record.observed
    contents = {
        "job": record.job,
        "plans": {first: vars(plan) for first, plan in record.plans.items()},
        "versions": record.versions,
        "units": record.units,
        **{_SOURCE + key: value for key, value in record.source.items()},
        "noise": observed.noise.values,
        **{key: getattr(observed, key) for key in _OBSERVED},
    }
    facts = {"method": record.job["method.name"], "planned": record.plan.simulations}
    if offer := record.offer:
        contents |= {key: getattr(offer, name) for name, key in _OFFER_KEYS.items()}
        facts |= {"offered": len(offer.theta), "why_none": offer.why_none}
    for path in folder.records:
        path.parent.mkdir(exist_ok=True)
        hdf5.save(path, contents, **facts)


def _plan(stored: dict[str, Any]) -> Plan:
    if "design" in stored:
        return DesignPlan(**stored)
    return RoundsPlan(**stored) if "rounds" in stored else KalmanPlan(**stored)


def read_record(folder: RunFolder) -> Record | None:
    for path in folder.records:
        with suppress(Damaged):
            stored = hdf5.load(path)
            noise = Covariance(stored["noise"])
            offer = {name: stored[key] for name, key in _OFFER_KEYS.items() if key in stored}
            return Record(
                stored["job"],
                Observed(noise=noise, **{key: stored[key] for key in _OBSERVED}),
                {int(first): _plan(plan) for first, plan in stored["plans"].items()},
                stored["versions"],
                Offer(**offer) if offer else None,
                stored["units"],
                {k.removeprefix(_SOURCE): v for k, v in stored.items() if k.startswith(_SOURCE)},
            )
    return None


def required_record(folder: RunFolder) -> Record:
    if not (record := read_record(folder)):
        raise HpcalError(f"{folder.path} has no readable run.h5 yet: calibrate first")
    return record

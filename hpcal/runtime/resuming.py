"""What a job makes of the run that its folder holds: the same run, a longer one, or another."""

import math
from dataclasses import replace
from typing import Any

from hpcal.errors import BadInput
from hpcal.job.identities import changed_keys, describe_changes
from hpcal.job.method import MethodSettings
from hpcal.methods import DesignPlan, KalmanPlan, Plan, RoundsPlan
from hpcal.store.inventory import RunFolder
from hpcal.store.record import Record, read_record
from hpcal.store.upkeep import has_results

_LENGTHS = {"method.iterations", "method.rounds", "method.batch", "method.simulations"}


def resumable(
    folder: RunFolder, identity: dict[str, Any], method: MethodSettings
) -> tuple[Record, Plan] | None:
    """The record, and the plan to go on with. None if there is nothing to keep."""
    folder.check_usable()
    if not (record := read_record(folder)):
        if has_results(folder):
            raise BadInput(
                f"{folder.path} holds runs, but both copies of run.h5 are damaged or missing, so "
                "their job is unknown. Restore one, or choose a new folder with --out"
            )
        return None
    old = record.job
    changed = changed_keys(old, identity)
    if not changed:
        return record, record.plan
    if not has_results(folder):
        return None
    # A run that cannot get past a crash, or a timeout that is too short, needs this way on.
    is_kinder = (identity.get("model.timeout") or math.inf) > old.get("model.timeout", 0)
    if is_kinder and not folder.posterior.exists() and not (changed := changed - {"model.timeout"}):
        return record, record.plan
    changes = describe_changes(changed - _LENGTHS or changed, old, identity)
    if changed <= _LENGTHS:
        return record, _longer_plan(folder, record, method, changes)
    raise BadInput(
        f"{folder.path} holds a run of another job ({changes}). "
        "Undo the change, or choose a new folder with --out"
    )


def _longer_plan(folder: RunFolder, record: Record, method: MethodSettings, changes: str) -> Plan:
    """The ensemble stays as it is, also where its size came from the budget."""
    old = record.plan
    kept = {} if isinstance(old, DesignPlan) else {"ensemble": old.ensemble}
    if isinstance(old, RoundsPlan):
        kept["iterations"] = old.iterations
    try:
        new = method.model_copy(update=kept).plan(len(record.job["parameters"]))
    except ValueError as error:
        raise BadInput(f"{folder.path} cannot be extended so ({changes}): {error}") from None
    if isinstance(old, DesignPlan) and isinstance(new, DesignPlan):
        done, is_finished = folder.tally().simulations, folder.posterior.exists()
        if new.simulations > done if is_finished else new.simulations >= old.simulations:
            return replace(old, simulations=new.simulations, batch=new.batch)
        size, unit = f"{max(done, old.simulations)} simulations", "run"
    elif isinstance(old, RoundsPlan) and isinstance(new, RoundsPlan):
        smallest = old.smallest_round(len(record.job["parameters"]))
        if new.simulations >= old.simulations + smallest:
            return replace(old, simulations=new.simulations, rounds=new.rounds)
        size, unit = f"{old.simulations} simulations", f"round of {smallest} or more"
    else:
        assert isinstance(old, KalmanPlan)
        assert isinstance(new, KalmanPlan)
        if new.iterations > old.iterations:
            return replace(old, iterations=new.iterations)
        size, unit = f"{old.ensemble} members x {old.iterations} iterations", "iteration"
    raise BadInput(
        f"{folder.path} holds a run of {size}, and this job adds no {unit} to it ({changes}). "
        "A run can only be extended: undo the change, or choose a new folder with --out"
    )

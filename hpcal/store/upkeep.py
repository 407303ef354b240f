"""Putting a run folder in order before work goes on in it."""

import shutil
from contextlib import suppress
from pathlib import Path

from hpcal import stop
from hpcal.errors import Damaged
from hpcal.store.claims import claim_paths
from hpcal.store.files import remove_unfinished
from hpcal.store.inventory import RunFolder
from hpcal.store.seals import Map, glance, is_intact


def is_complete(folder: RunFolder, spread: Map) -> bool:
    """Whether the posterior, and all the runs that it rests on, are as they were written."""
    if not all(map(is_intact, [folder.posterior, *folder.records])):
        return False
    facts = glance(folder.posterior)
    batches = map(folder.batch_file, range(facts["batches"]))
    paths = [*batches, *[folder.estimator] * facts["has_estimator"]]
    return all(is_intact(path, spread) for path in paths)


def set_aside(path: Path) -> None:
    """Costly runs may yet be salvaged from it."""
    path.replace(path.with_suffix(".damaged"))


def mend(folder: RunFolder, spread: Map) -> list[Path]:
    """Remove what a kill left half done. Returns the files that were damaged, and are now gone."""
    remove_unfinished(folder.path)
    results = [*map(folder.batch_file, folder.gathered())]
    results += filter(Path.exists, [folder.estimator, folder.posterior])
    damaged = []
    for path in [*results, *map(folder.checkpoint_file, folder.checkpointed())]:
        stop.check()
        if not is_intact(path, spread):
            damaged.append(path)
            path.unlink() if path.parent == folder.checkpoints else set_aside(path)
    for index in {*folder.under_way()} & {*folder.gathered()}:
        shutil.rmtree(folder.parts_folder(index))
    return damaged


def reopen(folder: RunFolder, runs: int) -> int:
    """Make way for a longer plan. Returns the first batch that it can propose."""
    last = max([*folder.gathered(), *folder.under_way()], default=-1)
    first = max(last + 1, max(folder.checkpointed(), default=0))
    if folder.posterior.exists():
        with suppress(Damaged):
            first = max(first, glance(folder.posterior)["batches"])
        folder.posterior.replace(folder.path / f"posterior-{runs}.nc")
    for outdated in filter(Path.exists, [folder.predictions, folder.check]):
        outdated.replace(outdated.with_name(f"{outdated.name}-{runs}"))
    folder.estimator.unlink(missing_ok=True)
    folder.checkpoint_file(first).unlink(missing_ok=True)
    return first


def has_results(folder: RunFolder) -> bool:
    tally = folder.tally()
    return bool(tally.simulations > tally.failed or tally.damage or folder.posterior.exists())


def clear(folder: RunFolder) -> None:
    for path in folder.batches, folder.checkpoints:
        shutil.rmtree(path, ignore_errors=True)
    folder.records[0].unlink(missing_ok=True)


def remove_if_unused(folder: RunFolder, was_there: bool) -> None:
    folder.workspace.tidy()
    if {*folder.path.iterdir()} == {*(claims := claim_paths(folder.path))}:
        for claim in claims:
            claim.unlink()
        if not was_there:
            folder.path.rmdir()

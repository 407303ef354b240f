"""One run of a program: a fresh folder, the program, its output, and what is kept of them."""

import itertools
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hpcal import stop
from hpcal.arrays import Floats
from hpcal.errors import FailedRun, WrongLength
from hpcal.models.program.inputs import Setup
from hpcal.models.program.process import Keeper, Slot
from hpcal.models.program.template import SEED
from hpcal.store.workspace import Workspace
from hpcal.tables.cells import OverLimit
from hpcal.tables.names import BadChoice
from hpcal.tables.outputs import read_output

if TYPE_CHECKING:
    from hpcal.job.command import CommandSettings

LARGEST_SEED = 2**31 - 1  # Fortran's and C's default integers hold it
CLOCK_SKEW = 2.0  # seconds between the nodes that stamp a run's files
LAST_WORDS = 200  # characters, of each of two lines
_CHATTER = re.compile(
    r"\s*(#\d+ |at \S+$|slurmstepd|=|\W*$|srun:(?!.*task \d+: (?!Term|Kill|Exit)))"
    r"|.*(\b[Bb]acktrace\b|\[0x[0-9a-f]+\]$)"
)


class Program:
    def __init__(self, settings: CommandSettings) -> None:
        self.settings, self.keeper = settings, Keeper(is_parallel=settings.tasks is not None)
        self._setups: dict[tuple[str, ...], Setup] = {}

    def close(self) -> None:
        self.keeper.close()

    def prepare(self, names: Sequence[str]) -> Setup:
        if (key := tuple(sorted(names))) not in self._setups:
            self._setups[key] = self.settings.setup(key)
        return self._setups[key]

    def run(
        self,
        theta: Mapping[str, float],
        rng: np.random.Generator,
        workspace: Workspace,
        label: str,
        slot: Slot,
        accept: Callable[[dict[str, Floats]], dict[str, Floats]],
    ) -> dict[str, Floats]:
        """Each try has the same seed: a new one would favour parameters that often fail."""
        settings, setup = self.settings, self.prepare([*theta])
        counts = {n: int(theta[n]) for n in settings.whole_numbers if theta[n].is_integer()}
        values = {**theta, **counts, SEED: int(rng.integers(1, LARGEST_SEED))}
        tries = 0
        while True:
            tries += 1
            with workspace.fresh_folder(label) as folder:
                words = [*slot.launcher, *setup.fill(folder, values)]
                try:
                    arrays = accept({"output": self._output_of(words, folder, slot)})
                except FailedRun as error:
                    stop.check()  # the signal may be what ended it
                    if tries <= settings.retries:
                        continue
                    reason = self._reason(error, folder, tries)
                    kept = workspace.keep_failed(folder, label, reason, shlex.join(words))
                    error.args = (f"{reason} (see {kept})",)
                    raise
                if settings.keep:
                    workspace.keep_sound(folder, label)
                return arrays

    def _output_of(self, words: list[str], folder: Path, slot: Slot) -> Floats:
        settings, name = self.settings, self.settings.output
        began, path = folder.stat().st_mtime, folder / name
        if name in settings.inputs.copies or name in settings.inputs.texts:
            os.utime(path, (0, 0))  # the program is to update it
        self.keeper.run(words, folder, settings.stdin or os.devnull, settings.timeout, slot.threads)
        if not path.is_file():
            raise FailedRun(f"the program wrote no {name}{settings.hint_of_old_output()}")
        if path.stat().st_mtime < began - CLOCK_SKEW:
            raise FailedRun(f"the program left an old {name} behind, and wrote no new one")
        try:
            output = read_output(path, settings.columns, settings.skip)
        except (ValueError, OSError) as error:
            kind = WrongLength if isinstance(error, BadChoice | OverLimit) else FailedRun
            raise kind(f"{name}: {getattr(error, 'strerror', error)}") from None
        if settings.length not in (None, len(output)):
            raise WrongLength(
                f"{name} has {len(output)} values, and model.length is {settings.length}"
            )
        return output

    def _reason(self, error: FailedRun, folder: Path, tries: int) -> str:
        streams = ["stderr"] + ["stdout"] * (self.settings.output != "stdout")
        said = next(filter(None, (_last_words(folder / name) for name in streams)), "")
        return (
            str(error)
            + f", in each of {tries} tries" * (tries > 1)
            + f"; it said: {said}" * bool(said)
        )


def _last_words(log: Path) -> str:
    lines = []
    with suppress(OSError), log.open("rb") as file:
        file.seek(max(log.stat().st_size - 20_000, 0))
        lines = file.read().decode(errors="replace").splitlines()
    said = (line.strip() for line in reversed(lines) if not _CHATTER.match(line))
    return " / ".join(line[:LAST_WORDS] for line in [*itertools.islice(said, 2)][::-1])

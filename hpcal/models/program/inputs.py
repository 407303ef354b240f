"""What a run of a program starts from: its command line, and the files in its folder."""

import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from hpcal.errors import HpcalError, guess
from hpcal.models.program.template import SEED, Template


def stamp(path: Path) -> tuple[int, int] | None:
    try:
        return (stat := path.stat()).st_size, stat.st_mtime_ns
    except FileNotFoundError:
        return None


@dataclass(frozen=True)
class Inputs:
    """Files go by their place in a run's folder."""

    words: list[str | Path]  # a path has no parameters in it
    folders: list[str]  # each after its parent
    copies: dict[str, Path]
    links: dict[str, Path]
    texts: dict[str, str]  # read once, so that an edit cannot change a live run
    namelists: list[str]  # of the texts
    scripts: list[str]  # of the texts, those that can be executed
    stamps: dict[Path, tuple[int, int] | None]  # of the files that each run reads anew

    def for_parameters(self, names: Collection[str], whole: Collection[str]) -> Setup:
        """The values of the `whole` ones are integers. Raises ValueError."""
        if SEED in names:
            raise ValueError(f"{SEED} cannot be a program's parameter: the run's seed is so called")
        known, texts, reached, variables = [*names, SEED], self.texts, set[str](), list[str]()

        def template(text: str, where: str) -> Template:
            with _about(where):
                return Template.of(text, known, [*whole, SEED])

        if self.namelists:
            from hpcal.models.program.namelist import with_places

            with _about("model.namelist"):
                changed, reached, variables = with_places(
                    {p: texts[p] for p in self.namelists}, known
                )
            texts = texts | changed
        words = [
            template(word, "model.command") if isinstance(word, str) else Template([str(word)], [])
            for word in self.words
        ]
        templates = {
            p: template(text, f"model.{'namelist' if p in self.namelists else 'templates'}: {p}")
            for p, text in texts.items()
        }
        others = [*words, *(each for p, each in templates.items() if p not in self.namelists)]
        reached |= {name for each in others for name, _ in each.places}
        for name in (name for name in names if name not in reached):
            raise ValueError(
                f"{name} does not reach the program: write {{{name}}} in the command or in a "
                "template, or give it a value in the namelist" + guess(name, variables)
            )
        return Setup(self, words, templates, SEED in reached)


@contextmanager
def _about(key: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None


@dataclass(frozen=True)
class Setup:
    inputs: Inputs
    words: list[Template]
    templates: dict[str, Template]
    has_seed: bool

    def fill(self, folder: Path, values: Mapping[str, float]) -> list[str]:
        """Returns the command."""
        inputs = self.inputs
        for path, before in inputs.stamps.items():
            if stamp(path) != before:
                raise HpcalError(
                    f"{path} changed while the job ran, and later runs would be of another model. "
                    "The same command resumes if its contents are as they were"
                )
        for place in inputs.folders:
            (folder / place).mkdir()
        for place, source in inputs.copies.items():
            shutil.copy(source, folder / place)
        for place, source in inputs.links.items():
            (folder / place).symlink_to(source)
        for place, template in self.templates.items():
            (folder / place).write_bytes(os.fsencode(template.filled(values)))
        for place in inputs.scripts:
            (folder / place).chmod(0o755)
        return [word.filled(values) for word in self.words]

"""The files that a program needs, from the job's words for them."""

import itertools
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, ValidationInfo

from hpcal.errors import guess
from hpcal.job.section import existing
from hpcal.models.program.inputs import Inputs, stamp
from hpcal.store.files import checksum
from hpcal.store.workspace import NOTE
from hpcal.tables.cells import read_bytes, reading

MOST_COPIES = 10_000
LARGEST_TEMPLATE = 10_000_000  # bytes
LARGEST_NAMELIST = 1_000_000
LARGEST_READ_WHOLE = 100_000_000
SAMPLES, SAMPLE_BYTES = 256, 16_384  # of a larger file
MOST_GLIMPSES = 1000  # files of a linked folder
_OURS = "stdout", "stderr", NOTE
# These are run where they are, so that they find their neighbours.
_SCRIPTS = ".py", ".sh", ".bash", ".csh", ".r", ".jl", ".m", ".pl", ".ncl", ".awk", ".jar", ".js"


def _is_inside(path: str | Path) -> bool:
    parts = PurePath(path).parts
    return bool(parts) and parts[0] not in ("/", "~") and ".." not in parts


def inside(place: str) -> str:
    if not _is_inside(place) or "\0" in place:
        raise ValueError(f"should lie inside a run's own folder, and is {place!r:.60}")
    return str(PurePath(place))


def _glimpses(folder: Path) -> Iterator[bytes]:
    """Each file's name and size, and its start, middle and end."""
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders.sort()
        yield os.fsencode(Path(parent).relative_to(folder))
        for path in filter(Path.is_file, (Path(parent, name) for name in sorted(names))):
            with suppress(PermissionError):  # a shared folder may hold other people's files
                yield os.fsencode(path.name) + _sampled(path, 3).encode()


def _sampled(path: Path, count: int) -> str:
    size = path.stat().st_size
    starts = {number * max(size - SAMPLE_BYTES, 0) // (count - 1) for number in range(count)}
    with path.open("rb") as file:
        samples = [os.pread(file.fileno(), SAMPLE_BYTES, start) for start in sorted(starts)]
    return checksum(b"%d" % size, *samples)


def _known_by(path: Path) -> str:
    if path.is_dir():
        return checksum(*itertools.islice(_glimpses(path), MOST_GLIMPSES))
    return checksum(path) if path.stat().st_size <= LARGEST_READ_WHOLE else _sampled(path, SAMPLES)


def _files(given: Any, info: ValidationInfo) -> dict[str, Path]:
    """One path, a list of them, or a table from the place in a run's folder to the path."""
    if isinstance(given, dict):
        return {p if p == "." else inside(p): existing(path, info) for p, path in given.items()}
    files: dict[str, Path] = {}
    for path in given if isinstance(given, list) else [given]:
        source = existing(path, info)
        if (place := inside(str(path) if _is_inside(path) else source.name or ".")) in files:
            raise ValueError(f"two files would be called {place}")
        files[place] = source
    return files


# A stored job knows them by the checksums of `for_command`.
Files = Annotated[dict[str, Path], PlainValidator(_files), PlainSerializer(lambda _: None)]


@dataclass
class Gatherer:
    """Its methods raise ValueError."""

    folder: Path  # the job's
    output: str
    copies: dict[str, Path] = field(default_factory=dict)
    links: dict[str, Path] = field(default_factory=dict)
    texts: dict[str, Path] = field(default_factory=dict)
    namelists: list[str] = field(default_factory=list)
    folders: set[PurePath] = field(default_factory=set)
    programs: dict[str, Path] = field(default_factory=dict)  # which stay where they are

    def bring(
        self,
        copies: Mapping[str, Path],
        links: Mapping[str, Path],
        templates: Mapping[str, Path],
        namelists: Mapping[str, Path],
    ) -> None:
        self.links, self.texts, self.namelists = {**links}, {**templates, **namelists}, [*namelists]
        if "." in {*links, *self.texts} or not copies.get(".", self.folder).is_dir():
            raise ValueError('only a folder in copies can have the place "."')
        for place, source in copies.items():
            if source.is_dir():
                self._copy_folder(place, source)
            else:
                self.copies[place] = source
        self.copies = {p: source for p, source in self.copies.items() if p not in self.texts}
        for place in {*self.copies, *self.links, *self.texts} & {*_OURS}:
            raise ValueError(f"no input can be called {place}: each run's folder has its own")
        for place in self.output, *self.copies, *self.texts, *map(str, self.folders):
            if link := self._link_at(place):
                raise ValueError(
                    f"links: all runs would share {place}, since {link} is linked; copy it"
                )
        for place, source in self.links.items():
            self._check_spares_the_job("links", source)
            if link := self._link_at(str(PurePath(place).parent)):
                raise ValueError(f"links: {place} comes with {link} already")

    def _check_spares_the_job(self, key: str, source: Path) -> None:
        if self.folder.resolve().is_relative_to(source.resolve()):
            raise ValueError(f"{key}: {source} holds the job and its runs; name the files in it")

    def _link_at(self, place: str) -> str | None:
        paths = map(str, [PurePath(place), *PurePath(place).parents])
        return next((path for path in paths if path in self.links), None)

    def _copy_folder(self, place: str, source: Path) -> None:
        self._check_spares_the_job("copies", source)
        for parent, folders, names in os.walk(source, followlinks=True):
            if self._link_at(str(inner := PurePath(place, Path(parent).relative_to(source)))):
                folders.clear()
                continue
            self.folders.add(inner)
            self.copies |= {
                str(inner / name): Path(parent, name)
                for name in names
                if str(inner / name) not in (self.output, *_OURS, *self.links)
                and Path(parent, name).is_file()
            }
            if len(self.copies) + len(self.folders) > MOST_COPIES:
                raise ValueError(f"copies: over the limit of {MOST_COPIES} files; use links")

    def _has(self, path: str) -> bool:
        place = str(PurePath(path))
        return place in self.copies or place in self.texts or bool(self._link_at(place))

    def _place_of(self, path: Path) -> str | None:
        """Where a listed input goes. A run must get its own, and not the original."""
        inputs, original = self.texts | self.copies, path.resolve()
        return next((p for p, source in inputs.items() if source.resolve() == original), None)

    def _program(self, word: str) -> Path | str:
        beside = self.folder / os.path.expanduser(word)  # noqa: PTH111
        if "/" in word and not self._has(word):
            word = self._place_of(beside) or word
        if self._has(word) and (source := (self.copies | self.texts).get(str(PurePath(word)))):
            beside, found = source, f"./{PurePath(word)}"
        elif "/" not in word and (on_path := shutil.which(word)):
            return Path(on_path).absolute()
        elif self._has(word) and not os.path.isfile(beside):  # noqa: PTH113
            return f"./{PurePath(word)}"
        else:
            self.programs[word], found = beside, ""
        if not os.path.isfile(beside):  # noqa: PTH113
            near = [p.name for p in self.folder.iterdir() if p.is_file() and os.access(p, os.X_OK)]
            raise ValueError(
                f"command: there is no program {beside}"
                + ", nor one of that name on the PATH" * ("/" not in word)
                + "; give each argument as a word of its own" * (" " in word)
                + guess(beside.name, near)
            )
        if not os.access(beside, os.X_OK):
            raise ValueError(f"command: {beside} is not executable: chmod +x it")
        return found or beside

    def _argument(self, word: str) -> Path | str:
        """A file that it names must be found from a run's folder too."""
        for name in word, word.partition("=")[2] * word.startswith("-"):
            is_ours = str(PurePath(name)) in (self.output, *_OURS)
            if is_ours or self._has(name) or not os.path.isfile(self.folder / name):  # noqa: PTH113
                continue
            path = self.folder / name
            if place := self._place_of(path):
                return Path(word.removesuffix(name) + place)
            is_script = path.suffix.lower() in _SCRIPTS
            if is_script or ".." in PurePath(name).parts:  # an absolute path may well be a log's
                self.programs[name] = path
            if is_script or not _is_inside(name):
                return Path(word.removesuffix(name) + str(path))
            self.copies[str(PurePath(name))] = path
        return word

    def for_command(self, command: list[str], stdin: str | None) -> tuple[Inputs, dict[str, str]]:
        """Also a checksum of each file."""
        words = [self._program(command[0]), *map(self._argument, command[1:])]
        if stdin and not self._has(stdin):
            if not (path := self.folder / stdin).is_file():
                raise ValueError(f"stdin: {path} does not exist")
            self.copies[stdin] = path
        places = self.output, *self.copies, *self.links, *self.texts, *map(str, self.folders)
        folders = self.folders.union(*(PurePath(place).parents for place in places))
        contents = {place: self._text(place, path) for place, path in self.texts.items()}
        linked = {place: path for place, path in self.links.items() if path.is_file()}
        files = self.programs | self.copies | linked
        inputs = Inputs(
            words,
            [str(folder) for folder in sorted(folders) if folder.parts],
            self.copies,
            self.links,
            {place: os.fsdecode(content) for place, content in contents.items()},
            self.namelists,
            [place for place, path in self.texts.items() if os.access(path, os.X_OK)],
            {path: stamp(path) for path in files.values()},
        )
        checksums = {place: checksum(content) for place, content in contents.items()}
        for place, path in (self.links | files).items():
            with reading(path, ValueError):
                checksums[place] = _known_by(path)
        return inputs, checksums

    def _text(self, place: str, path: Path) -> bytes:
        with reading(path, ValueError):
            largest = LARGEST_NAMELIST if place in self.namelists else LARGEST_TEMPLATE
            return read_bytes(path, largest).removeprefix("\ufeff".encode())

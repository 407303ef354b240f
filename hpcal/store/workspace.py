"""The folders in which a program runs, and those of them that are kept."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

NOTE = "hpcal.txt"  # in a failed run's folder: the reason, and then the command


def label_of(batch: int, member: int) -> str:
    return f"{batch:05}-{member:05}"


@dataclass(frozen=True)
class Workspace:
    root: Path

    @property
    def failed(self) -> Path:
        return self.root / "failed"

    @property
    def kept(self) -> Path:
        return self.root / "kept"

    @property
    def work(self) -> Path:
        return self.root / "work"

    @contextmanager
    def fresh_folder(self, label: str) -> Iterator[Path]:
        """Never one that was there, in which a program of a killed job might still write."""
        if (earlier := self.failed / label).exists():
            remove(earlier)
        (folder := self.work / f"{label}-{os.urandom(4).hex()}").mkdir(parents=True)
        try:
            yield folder
        finally:
            remove(folder)

    def keep_sound(self, folder: Path, label: str) -> None:
        _move(folder, self.kept / label)

    def keep_failed(self, folder: Path, label: str, reason: str, command: str) -> Path:
        """Returns its new place, from beside the root."""
        (note := folder / NOTE).unlink(missing_ok=True)
        note.write_bytes(os.fsencode(f"{reason}\n{command}\n"))
        _move(folder, self.failed / label)
        return (self.failed / label).relative_to(self.root.parent)

    def failures(self, most: int) -> list[dict[str, str]]:
        """The `folder` and the `reason` of the first ones."""
        found = []
        with suppress(OSError):  # a live run may be trying one again
            for folder in sorted(self.failed.iterdir())[:most]:
                with suppress(OSError):
                    reason = (folder / NOTE).read_text("utf-8", "replace").partition("\n")[0]
                    found.append({"folder": str(folder), "reason": reason})
        return found

    def clear(self) -> None:
        for folder in self.work, self.failed, self.kept:
            remove(folder)

    def tidy(self) -> None:
        """While no program runs."""
        remove(self.work)
        with suppress(OSError):
            self.failed.rmdir()
        with suppress(OSError):
            self.root.rmdir()


def remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # a program may leave folders that are read-only
        for parent, names, _ in os.walk(folder):
            for inner in (Path(parent, name) for name in names):
                with suppress(OSError):
                    if not inner.is_symlink():
                        inner.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)


def _move(folder: Path, destination: Path) -> None:
    destination.parent.mkdir(exist_ok=True)
    remove(destination)
    folder.rename(destination)

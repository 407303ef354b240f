"""Files that appear whole or not at all."""

import errno
import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hpcal.errors import HpcalError

UNFINISHED = ".unfinished"
_REFUSALS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM)


def followed(path: str | os.PathLike[str]) -> Path:
    """Results go where a link points, which is often a larger disk."""
    return Path(path).resolve() if Path(path).is_symlink() else Path(path).absolute()


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Yield a temporary name to write to. It is then synced, and renamed to `path`."""
    temporary = (scratch or path.parent) / f".{uuid.uuid4().hex}{UNFINISHED}"
    try:
        yield temporary
        sync(temporary)
        temporary.replace(path)
        sync(path.parent)
    finally:
        with suppress(OSError):
            temporary.unlink()


def remove_unfinished(folder: Path) -> None:
    for path in folder.rglob(f".*{UNFINISHED}"):
        path.unlink(missing_ok=True)


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Explains a full disk or a read-only folder."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        # By the text, since MPI-IO passes on no error number.
        if not (causes := [text for text in map(os.strerror, _REFUSALS) if text in str(error)]):
            raise
        raise HpcalError(
            f"cannot write in {folder}: {causes[0]}. Stored runs are kept, and the same command "
            "resumes once that is mended"
        ) from error


@contextmanager
def writing_file(path: Path) -> Iterator[Path]:
    """For a result that the user asked for, which leaves nothing to resume."""
    try:
        (path := followed(path)).parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as temporary:
            yield temporary
    except OSError as error:
        cause = error.strerror or error
        raise HpcalError(f"cannot write {path}: {cause}; choose another place with --out") from None


def checksum(*contents: Path | bytes) -> str:
    digest = hashlib.sha256()
    for content in contents:
        if isinstance(content, Path):
            with content.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        else:
            digest.update(content)
    return f"sha256:{digest.hexdigest()}"

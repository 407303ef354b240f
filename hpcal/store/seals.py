"""The seal at the end of each stored file: checksums of all that precedes it, and a few facts.

HDF5 ignores what follows its data. It has no checksums of its own for most of a file, so without
the seal a zeroed block would be read as results.
"""

import errno
import json
import os
import re
import zlib
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from hpcal.errors import Damaged, HpcalError

FORMAT_VERSION = 1
BLOCK = 2**24  # bytes to a checksum; the blocks of a large file are shared among the workers
_PIECE = 2**20
_FOOTER = b"\nhpcal seal %010d %08x\n"  # the length and the checksum of the seal's JSON
_FOOTER_PATTERN = re.compile(rb"\nhpcal seal (\d{10}) ([0-9a-f]{8})\n")
_FOOTER_SIZE = len(_FOOTER % (0, 0))

type Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


def _block_checksum(path: Path, size: int, start: int) -> int:
    value, stop = 0, min(start + BLOCK, size)
    with path.open("rb", buffering=0) as file:
        for offset in range(start, stop, _PIECE):
            value = zlib.crc32(os.pread(file.fileno(), min(_PIECE, stop - offset), offset), value)
    return value


def _checksums(path: Path, size: int, spread: Map) -> list[int]:
    blocks = range(0, size, BLOCK)
    return list((spread if len(blocks) > 1 else map)(partial(_block_checksum, path, size), blocks))


def seal(path: Path, facts: Mapping[str, Any], spread: Map = map) -> None:
    with path.open("ab") as file:
        size = file.tell()
        checks = {"bytes": size, "crc32": _checksums(path, size, spread)}
        text = json.dumps({"format_version": FORMAT_VERSION, **checks, "facts": facts}).encode()
        file.write(text + _FOOTER % (len(text), zlib.crc32(text)))


def _read(path: Path) -> dict[str, Any] | None:
    with path.open("rb") as file:
        end = file.seek(0, os.SEEK_END) - _FOOTER_SIZE
        file.seek(max(end, 0))
        if not (footer := _FOOTER_PATTERN.fullmatch(file.read())) or int(footer[1]) > end:
            return None
        start = file.seek(end - int(footer[1]))
        text = file.read(int(footer[1]))
    if zlib.crc32(text) != int(footer[2], 16):
        return None
    found = json.loads(text)
    if (version := found["format_version"]) != FORMAT_VERSION:
        raise HpcalError(f"{path} has format {version}; this hpcal reads {FORMAT_VERSION}")
    return found if found["bytes"] == start else None


def _facts(path: Path, holds: Callable[[dict[str, Any]], bool]) -> dict[str, Any]:
    try:
        if (found := _read(path)) and holds(found):
            return found["facts"]
    except FileNotFoundError:
        raise Damaged(f"{path} is missing") from None
    except OSError as error:
        if error.errno != errno.EIO:
            raise  # such as a lack of permission, which says nothing of the file
    raise Damaged(f"{path} is damaged")


def glance(path: Path) -> dict[str, Any]:
    """The seal's facts, without reading the rest. This notices a file that was cut short."""
    return _facts(path, lambda _: True)


def verify(path: Path, spread: Map = map) -> dict[str, Any]:
    """The seal's facts, if every byte is as it was written."""
    return _facts(path, lambda found: _checksums(path, found["bytes"], spread) == found["crc32"])


def verify_ranges(path: Path, ranges: Iterable[tuple[int, int]]) -> None:
    """Only the blocks that those byte ranges touch."""

    def holds(found: dict[str, Any]) -> bool:
        blocks = {n for start, stop in ranges for n in range(start // BLOCK, stop // BLOCK + 1)}
        return all(
            _block_checksum(path, found["bytes"], number * BLOCK) == checksum
            for number, checksum in enumerate(found["crc32"])
            if number in blocks
        )

    _facts(path, holds)


def is_intact(path: Path, spread: Map = map) -> bool:
    try:
        verify(path, spread)
    except Damaged:
        return False
    return True

"""A job file's text: its tables, and the line on which a key stands."""

import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hpcal.errors import BadInput
from hpcal.tables.cells import read_bytes

LARGEST_JOB = 5_000_000  # bytes
MOST_TRIES = 30


def read_text(path: Path) -> str:
    try:
        return read_bytes(path, LARGEST_JOB).decode("utf-8-sig")
    except OSError as error:
        hint = "; `hpcal init` writes one" * isinstance(error, FileNotFoundError)
        raise BadInput(f"cannot read the job file {path}: {error.strerror}{hint}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}, line {line}: this is not UTF-8 text") from None
    except ValueError as error:
        raise BadInput(f"{path} is {error}; put long series and matrices in files") from None


def tables_in(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise BadInput(f"{path} has brackets within brackets beyond all need") from None
    except ValueError as error:
        cause, at_end, _ = str(error).partition("(at end of document)")
        if at_end:
            cause += f"(at line {_last_whole_line(text) + 1}, which is still open at the end)"
        raise BadInput(f"{path} is not valid TOML: {cause}") from None


def _last_whole_line(text: str) -> int:
    """After which there is only one unfinished entry."""
    lines = text.rstrip().split("\n")
    keys = [n for n, line in enumerate(lines) if re.match(r"\s*(\[\w|[\w\"'.-]+\s*=)", line)]
    for count in keys[::-1][: MOST_TRIES if len(text) < 100_000 else 1]:
        try:
            tomllib.loads("\n".join(lines[:count]) + "\n")
        except ValueError:
            continue
        return count
    return len(lines) - 1


def line_of(text: str, keys: Sequence[str | int]) -> int | None:
    """Of the innermost of those nested keys that the text has."""
    code, place = re.sub(r"(?m)^[ \t]*#.*|[ \t]#[^\"'\n]*$", "", text), None
    for depth, key in enumerate(key for key in keys if isinstance(key, str)):
        before = r"[\[{,.\n]" if depth else r"(?:\A|\n)[ \t]*\[*"
        pattern = re.compile(rf"""{before}[ \t]*["']?({re.escape(key)})["']?[ \t]*[=.\]]""")
        if not (found := pattern.search(code, place or 0)):
            break
        place = found.start(1)
    return None if place is None else code.count("\n", 0, place) + 1

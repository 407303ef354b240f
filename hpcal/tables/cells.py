"""From a text file to its lines, cells and numbers."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from hpcal.errors import BadInput

MOST_LINES = 1_000_000
LONGEST_LINE = 2_000_000  # characters
MOST_CELLS = 10_000_000
LABELS = {"", "run", "member", "id", "index", "#", "unnamed: 0"}  # columns that number the rows
COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")  # but not a spreadsheet's #DIV/0!
_THOUSANDS = re.compile(r"(?<![\d,])[1-9]\d{0,2},\d{3}(?![\deE])")
_LONG_EXPONENT = re.compile(r"([+-]?\d*\.\d+)([+-]\d{3})")


class OverLimit(ValueError):
    pass


@contextmanager
def reading(path: Path, fault: type[Exception] = BadInput) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise fault(f"cannot read {path}: {error.strerror or error}") from None
    except ValueError as error:
        raise fault(f"{path}: {error}") from None


def read_bytes(path: Path, largest: int) -> bytes:
    if not (size := path.stat().st_size) > largest:
        with path.open("rb") as file:  # a pipe or a device has no size
            size = len(content := file.read((size or largest) + 1))
    if size > largest:
        raise OverLimit(f"over the limit of {largest // 10**6} MB")
    return content


def as_text(content: bytes) -> str:
    """A stray byte, as in a title, spoils only its own cell."""
    text = content.decode("utf-8-sig", "replace").rstrip("\0\x1a")
    if "\0" in text:
        raise ValueError('not UTF-8 text (a spreadsheet\'s "CSV UTF-8"), and not named .nc or .npy')
    return text


def lines_of(text: str) -> list[str]:
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n", MOST_LINES)
    if len(lines) > MOST_LINES:
        raise OverLimit(f"over the limit of {MOST_LINES} lines")
    if max(map(len, lines)) > LONGEST_LINE:
        raise OverLimit(f"a line is over the limit of {LONGEST_LINE} characters")
    return lines


def read_lines(path: Path, largest: int) -> list[str]:
    return lines_of(as_text(read_bytes(path, largest)))


def split(line: str, separator: str) -> list[str]:
    """A space stands for any run of white space."""
    if '"' not in line:
        return line.split() if separator == " " else [c.strip() for c in line.split(separator)]
    line = " ".join(line.split()) if separator == " " else line.strip(" ")
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(str(error)) from None
    return [cell.strip() for cell in cells]


def split_all(lines: Mapping[int, str], separator: str) -> dict[int, list[str]]:
    if sum(len(line.split(separator.strip(" ") or None)) for line in lines.values()) > MOST_CELLS:
        raise OverLimit(f"over the limit of {MOST_CELLS} cells")
    return {number: split(line, separator) for number, line in lines.items()}


def loosely(name: str) -> str:
    """Without case, accents, spaces and punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name).casefold()))


def to_number(cell: str) -> float | None:
    if "_" in cell:
        return None
    try:
        return float(cell)
    except ValueError:
        cell = cell.replace("−", "-").replace("–", "-").lower().replace("d", "e")
    # Fortran leaves out the letter before an exponent of three digits.
    parts = _LONG_EXPONENT.fullmatch(cell)
    try:
        return float("e".join(parts.groups()) if parts else cell)
    except ValueError:
        return None


def number_like(cell: str) -> float | None:
    """With either decimal mark, to tell what a cell is. Values need `with_decimal_points`."""
    return to_number(cell.replace(",", "."))


def with_decimal_points(lines: Mapping[int, str], separator: str | None) -> list[str]:
    """A comma that does not separate cells is a decimal comma, unless it may group thousands."""
    rows = list(lines.values())
    if not (with_commas := [number for number, row in lines.items() if "," in row]):
        return rows
    rests = [_THOUSANDS.sub("", row) for row in rows]
    # Semicolons go with decimal commas, unless 980 stands beside 1,250.
    is_usual = separator == ";" and not any(re.search(r"\d\d", rest) for rest in rests)
    may_group = not (is_usual or any("," in rest for rest in rests))
    if may_group or any("." in row for row in rows):
        raise ValueError(
            f"line {with_commas[0]}: a comma may mark decimals or thousands here; "
            "write the numbers with decimal points and without commas"
        )
    return [row.replace(",", ".") for row in rows]


def listed(names: list[str], most: int = 8) -> str:
    return ", ".join(names if len(names) <= most else [*names[: most - 2], "...", names[-1]])

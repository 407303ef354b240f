"""Fortran namelists, made into templates. All but the parameters' values stays as it was."""

import contextlib
import io
import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import f90nml

from hpcal.models.program.template import SEED
from hpcal.tables.cells import listed

MOST_REPEATS = 10_000  # of a value, for each of them to be a place of its own
_TOKEN = re.compile(
    r"""(?P<string>'[^'\n]*'|"[^"\n]*")|(?P<noise>[!#].*|['"\r])|\([^()\n]*\)|[a-z_]\w*"""
    r"|(?:(?P<count>\d+)\*)?"
    r"(?P<value>[-+]?(?:\d+\.?\d*|\.\d+)(?:[edq]?[-+]\d+|[edq]\d+)?(?![\w*])|\{[^{}\n]+\})",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class _Number:
    """One variable or array element, and where its value is written."""

    name: str  # such as physics.drag, physics.depth(2) or physics.ocean%drag
    file: str
    token: re.Match[str]
    repeat: int  # which of the token's values

    def is_called(self, name: str) -> bool:
        return name.lower().replace(" ", "") in (self.name, self.name.partition(".")[2])


def _numbers(file: str, text: str) -> list[_Number]:
    """f90nml reads the text with a tag in place of each number, and so tells whose it is."""
    tagged: list[tuple[re.Match[str], int]] = []

    def tag(token: re.Match[str]) -> str:
        if not token["value"]:
            return "'text'" if token["string"] else "" if token["noise"] else token[0]
        if (count := int(token["count"] or 1)) > MOST_REPEATS:
            raise ValueError(f"{token[0]} is over the limit of {MOST_REPEATS} repeats")
        tagged.extend((token, repeat) for repeat in range(count))
        return ", ".join(map(str, range(len(tagged) - count, len(tagged))))

    try:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            groups = f90nml.reads(_TOKEN.sub(tag, text) + "\n")
    except Exception as error:  # its parser has no exception of its own
        raise ValueError(
            f"{file} cannot be read as a namelist ({str(error) or 'faulty syntax'})"
        ) from None
    if not groups:
        raise ValueError(f"{file} has no namelist group, such as &physics ... /")
    return [
        _Number(name, file, *tagged[value])
        for group, variables in groups.items()
        for name, value in _leaves(f"{group}.", variables)
        if type(value) is int and value < len(tagged)
    ]


def _leaves(prefix: str, variables: f90nml.Namelist) -> Iterator[tuple[str, Any]]:
    for name, values in variables.items():
        for index, value in _elements(values, variables.start_index.get(name, [])):
            full = prefix + name + f"({','.join(map(str, index))})" * bool(index)
            yield from _leaves(f"{full}%", value) if isinstance(value, dict) else [(full, value)]


def _elements(values: Any, starts: list[int | None]) -> Iterator[tuple[list[int], Any]]:
    """The outermost list is Fortran's last index."""
    if not isinstance(values, list):
        yield [], values
        return
    first = starts[-1] if starts and starts[-1] is not None else 1
    for position, inner in enumerate(values, first):
        for index, value in _elements(inner, starts[:-1]):
            yield [*index, position], value


def with_places(
    texts: Mapping[str, str], names: Collection[str]
) -> tuple[dict[str, str], list[str]]:
    """Each file with `{name}` for that variable's value, and the variables' names."""
    numbers = [number for file, text in texts.items() for number in _numbers(file, text)]
    placed = {number.token["value"].strip("{ }").partition(":")[0] for number in numbers}
    values: dict[tuple[str, re.Match[str]], list[str]] = {}
    for name in (name for name in names if name not in placed):
        for number in _called(name, numbers):
            token = number.token
            own = values.setdefault(
                (number.file, token), [token["value"]] * int(token["count"] or 1)
            )
            if own[number.repeat].startswith("{"):
                raise ValueError(f"{name} and {own[number.repeat]} both set {number.name}")
            own[number.repeat] = f"{{{name}}}"
    changed = dict(texts)
    for (file, token), own in sorted(values.items(), key=lambda item: -item[0][1].start()):
        text = changed[file]
        changed[file] = text[: token.start()] + ", ".join(own) + text[token.end() :]
    return changed, [number.name.partition(".")[2] for number in numbers]


def _called(name: str, numbers: list[_Number]) -> list[_Number]:
    """One variable, which several files may share."""
    found = [number for number in numbers if number.is_called(name)]
    start = re.compile(rf"(\w+\.)?{re.escape(name.lower())}[(%]")
    choices = [number.name for number in found or numbers if found or start.match(number.name)]
    if len({*choices}) == 1 and len(found) == len({number.file for number in found}) > 0:
        return found
    if choices:
        rename = f'call the parameter as it is called there, such as "{choices[0]}", or '
        raise ValueError(
            f"in the namelist, {name} may be {listed(choices)}: "
            + rename * (name != SEED and len({*choices}) == len(choices))
            + f"write {{{name}}} in place of its value"
        )
    return []

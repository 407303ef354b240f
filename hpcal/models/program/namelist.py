"""Fortran namelists, made into templates. All but the parameters' values stays as it was."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import f90nml

from hpcal.models.program.template import SEED
from hpcal.tables.cells import listed

MOST_ELEMENTS = 100_000  # of an array that holds a parameter
_GROUP = re.compile(r"(?:^|\A|(?<=/))[ \t]*[&$](?!end\b)([a-z]\w*)", re.IGNORECASE | re.MULTILINE)
_TOKEN = re.compile(
    r"""(?P<comment>[!#].*)|(?P<end>[/&$])|(?P<comma>,)
    |(?P<target>[a-z]\w*(?:\s*\([^()]*\)|\s*%\s*\w+)*)\s*=
    |(?:(?P<count>\d+)\*)?(?:
        (?P<number>[-+]?(?:\d+\.?\d*|\.\d+)(?:[edq]?[-+]\d+|[edq]\d+)?(?![\w*.]))
        |(?P<place>\{[^{}\n]+\})|(?:'[^']*')+|(?:"[^"]*")+|\([^()]*\)|[\w.]+|(?<=\*)
    )""",
    re.IGNORECASE | re.VERBOSE,
)


@dataclass
class _Assignment:
    file: str
    group: str
    start: int  # of the group, since several may have one name
    target: str  # such as depth(2) or ocean%drag
    tokens: list[re.Match[str]] = field(default_factory=list)  # its values and commas

    @property
    def variable(self) -> str:
        return re.split(r"[(%]", self.target)[0]


@dataclass(frozen=True)
class _Value:
    """Of one variable or element, and where it is written."""

    name: str  # such as physics.drag or physics.depth(2)
    file: str
    token: re.Match[str]
    repeat: int  # which of the token's values


def _assignments(file: str, text: str) -> list[_Assignment]:
    """Text between the groups is no part of them."""
    found: list[_Assignment] = []
    if not (group := _GROUP.search(text)):
        raise ValueError(f"{file} has no namelist group, such as &physics ... /")
    while group:
        own = _Assignment(file, group[1].lower(), group.start(), "")
        for token in _TOKEN.finditer(text, group.end()):
            if token["end"]:
                break
            if token["target"]:
                target = re.sub(r"\s", "", token["target"].lower())
                found.append(own := _Assignment(file, own.group, own.start, target))
            elif not token["comment"]:
                own.tokens.append(token)
        else:
            raise ValueError(f"{file} cannot be read as a namelist: &{group[1]} has no closing /")
        line = text.rfind("\n", 0, token.start()) + 1  # on which an & may open the next group
        group = _GROUP.search(text, max(line, group.end()) if token[0] != "/" else token.end())
    return found


def _values(assignment: _Assignment) -> Iterator[_Value]:
    """f90nml reads it with a tag in place of each value, and so tells which element that is."""
    tokens = assignment.tokens
    counts = [int(token["count"] or 1) for token in tokens if not token["comma"]]
    if sum(counts) > MOST_ELEMENTS:
        raise ValueError(f"{assignment.target} is over the limit of {MOST_ELEMENTS} elements")
    tags = [
        token[0] if token["comma"] or token[0].endswith("*") else f"{token['count'] or 1}*{tag}"
        for tag, token in enumerate(tokens)
    ]
    target = assignment.target
    if sum(counts) > 1:  # compilers go on from a single element to the next ones
        target = re.sub(r"\((-?\d+)((?:,-?\d+)*\))$", r"(\1:\2", target)
    try:
        group = f90nml.reads(f"&group {target} = {' '.join(tags)} /\n")["group"]
    except Exception as error:  # its parser has no exception of its own
        raise ValueError(f"{assignment.file}: cannot read {assignment.target} ({error})") from None
    repeats: Counter[int] = Counter()
    for name, tag in _leaves(f"{assignment.group}.", group):
        if tag is not None:
            yield _Value(name, assignment.file, tokens[tag], repeats[tag])
            repeats[tag] += 1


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


def _called(name: str, assignments: list[_Assignment]) -> list[_Value]:
    """Its last assignment in each file. A lone value may be an array's first."""
    group, _, own = name.lower().replace(" ", "").rpartition(".")
    variable = re.split(r"[(%]", own)[0]
    last = {
        (value.file, each.start, value.name.removesuffix("(1)")): value
        for each in assignments
        if each.variable == variable and group in ("", each.group)
        for value in _values(each)
    }
    ranks = {each.count(",") for each in (own, *(x.name for x in last.values())) if "(" in each}
    if len(ranks) > 1 and "%" not in own:
        raise ValueError(
            f"which value is {name} depends on the array's shape: write {{{name}}} in place of it"
        )
    inner = [
        x for x in last.values() if x.name.partition(".")[2].startswith((f"{own}(", f"{own}%"))
    ]
    found = [x for key, x in last.items() if key[2].partition(".")[2] == own.removesuffix("(1)")]
    choices = [x.name for x in (inner if len(inner) > len(found) or not found else found)]
    is_one = len({*choices}) == 1 and len(found) == len({x.file for x in found}) > 0
    if choices and not is_one:
        rename = f'call the parameter as it is called there, such as "{choices[0]}", or '
        raise ValueError(
            f"{name} may be {listed(choices)}: "
            + rename * (name != SEED and len({*choices}) == len(choices))
            + f"write {{{name}}} in place of its value"
        )
    return [value for value in found if value.token["number"]]


def _repeated(token: re.Match[str], places: Mapping[int, str]) -> str:
    """Without spelling out the other repeats, since some models read only short lines."""
    values = (places.get(repeat, token["number"]) for repeat in range(int(token["count"] or 1)))
    runs = [(len([*same]), value) for value, same in itertools.groupby(values)]
    return ", ".join(f"{count}*" * (count > 1) + value for count, value in runs)


def with_places(
    texts: Mapping[str, str], names: Collection[str]
) -> tuple[dict[str, str], set[str], list[str]]:
    """Each file with `{name}` for that variable's value; the names that now reach a variable; and
    all the variables. Raises ValueError.
    """
    assignments = [each for file, text in texts.items() for each in _assignments(file, text)]
    written = "".join(token[0] for each in assignments for token in each.tokens)
    reached = {name for name in names if re.search(rf"\{{ ?{re.escape(name)} ?[:}}]", written)}
    places: dict[tuple[str, re.Match[str]], dict[int, str]] = defaultdict(dict)
    for name in names:
        try:
            values = _called(name, assignments)
        except ValueError:
            if name in reached:  # which settles what it means
                continue
            raise
        for value in values:
            if other := places[value.file, value.token].get(value.repeat):
                raise ValueError(f"{name} and {other} both set {value.name}")
            places[value.file, value.token][value.repeat] = f"{{{name}}}"
            reached.add(name)
    changed = dict(texts)
    for (file, token), own in sorted(places.items(), key=lambda item: -item[0][1].start()):
        text = changed[file]
        changed[file] = text[: token.start()] + _repeated(token, own) + text[token.end() :]
    return changed, reached, [each.variable for each in assignments]

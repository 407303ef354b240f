"""What columns and months are called, and which column a job means."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from hpcal.errors import guess
from hpcal.tables.cells import listed, loosely

MONTHS = "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"
# Each stands for its middle month.
SEASONS = "djf", "jfm", "fma", "mam", "amj", "mjj", "jja", "jas", "aso", "son", "ond", "ndj"
_ENDINGS = "uary", "ruary", "ch", "il", "", "e", "y", "ust", "t(?:ember)?", "ober", "ember", "ember"
MONTH_NAME = "|".join([*map("{}(?:{})?".format, MONTHS, _ENDINGS, strict=True), *SEASONS])

YEAR_NAMES = {"year", "years", "yr", "yyyy", "yy"}
MONTH_NAMES = {"month", "months", "mon", "mo", "mm", "mth", "seas", "season"}
DAY_NAMES = {"day", "dd", "dy"}
HOUR_NAMES = {"hour", "hr", "hh"}
MINUTE_NAMES = {"minute", "minutes", "min"}
DATE_NAMES = {"date", "datetime", "time", "timestamp", "yyyymm", "yearmonth", "yyyymmdd"}
TIME_NAMES = YEAR_NAMES | MONTH_NAMES | DAY_NAMES | DATE_NAMES

type Name = str | int  # a number counts the columns from 1


class BadChoice(ValueError):
    """The job does not say which of a file's columns it means."""


def named_columns(header: Sequence[str], columns: Sequence[int]) -> dict[Name, int]:
    """By name, or by number where the name is missing or shared.

    In NOAA's tables each region's column is followed by one called ANOM. The region's name then
    stands for that anomaly.
    """
    keys = {column: loosely(header[column]) if header else "" for column in columns}
    anomalies = [column for column, key in keys.items() if key == "anom"]
    is_noaa = len(anomalies) > 1 or any(keys.get(c - 1, "").startswith("nino") for c in anomalies)
    are_paired = is_noaa and all(keys.get(c - 1, "anom") != "anom" for c in anomalies)
    counts = Counter(header)
    choices: dict[Name, int] = {}
    for column in columns:
        name = header[column] if header else ""
        if column in anomalies and are_paired:
            choices[header[column - 1]] = column
        elif is_noaa and column not in anomalies:
            choices[f"{name} total"] = column
        else:
            choices[name if name and counts[name] == 1 else column + 1] = column
    if len(anomalies) == 1 and are_paired:
        choices[header[anomalies[0]]] = anomalies[0]
    return choices


def choose[Choice](
    choices: Mapping[Name, Choice], wanted: Sequence[Name], key: str
) -> list[Choice]:
    """`key` is the job's, such as observations.column."""
    names = [*map(str, choices)]
    if not choices:
        raise ValueError("holds no values beside its times and labels")
    if not wanted and len(choices) > 1:
        raise BadChoice(f"set {key} to one of {listed(names, 40)}")
    return [_chosen(choices, name, key) for name in wanted] or [*choices.values()]


def _bare(name: str) -> str:
    """Without its unit, or the remarks that NOAA adds."""
    return loosely(re.split(r"[(\[]|\s+missing value", name)[0])


def _chosen[Choice](choices: Mapping[Name, Choice], name: Name, key: str) -> Choice:
    if isinstance(name, int) and name - 1 in choices.values() and str(name) not in choices:
        return next(choice for choice in choices.values() if choice == name - 1)
    for spelt, own in (
        (str, str),
        (str.casefold, str.casefold),
        (loosely, loosely),
        (_bare, loosely),
    ):
        found = [other for other in choices if spelt(str(other)) == own(str(name))]
        if len(found) == 1:
            return choices[found[0]]
        if found:
            raise BadChoice(f"{key} = {name!r} may mean {' or '.join(map(str, found))}")
    names = [*map(str, choices)]
    hint = f"{near} It has" if (near := guess(str(name), names)) else "; choose from"
    raise BadChoice(f"has no {key.rpartition('.')[2]} {name!r}{hint} {listed(names, 40)}")

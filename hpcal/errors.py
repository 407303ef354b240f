"""What can go wrong, with the exit status of each."""

import difflib
from collections.abc import Iterable


class HpcalError(Exception):
    """The work failed. The message is written for the user."""

    exit_status = 1


class BadInput(HpcalError):
    """The job, an option or an input file is at fault."""

    exit_status = 2


class FailedRun(Exception):
    """One model run gave no result. The others go on."""


def suggestion(typed: str, choices: Iterable[str]) -> str:
    """Ends a message about an unknown name with the nearest right one, or else with them all."""
    known = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(typed.lower(), known, n=1):
        return f"did you mean {known[nearest[0]]!r}?"
    return "choose from " + ", ".join(known.values())

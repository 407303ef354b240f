"""What can go wrong, with the exit status of each."""

import difflib
from collections.abc import Iterable


class HpcalError(Exception):
    """The work failed. The message is written for the user."""

    exit_status = 1


class BadInput(HpcalError):
    """The job, an option or an input file is at fault."""

    exit_status = 2


class Damaged(HpcalError):
    """A stored file is missing, or is not as it was written."""


class NoResult(HpcalError):
    """One calibration cannot go on with the runs that it has. No task is left in flight."""


class Missing(HpcalError):
    """The run does not hold what was asked for. It is beside the point if it never could."""

    def __init__(self, message: str, is_beside_the_point: bool = False) -> None:
        super().__init__(message)
        self.is_beside_the_point = is_beside_the_point


class Stopped(KeyboardInterrupt):
    """A signal ended the work early. What was finished is stored."""

    exit_status = 75

    def __str__(self) -> str:
        return "Stopped. Finished runs are stored, and the same command resumes."


class FailedRun(Exception):
    """One model run gave no result. The others go on."""

    traceback = ""  # of the user's own code, if that raised

    @property
    def in_full(self) -> str:
        return f"{self}\n{self.traceback}".rstrip()


class WrongLength(FailedRun):
    """A run's output is not what the job expects, which may well be the job's fault."""


def ending(error: BaseException) -> tuple[str, int]:
    """The last message of a command that `error` ends, and its exit status."""
    if isinstance(error, KeyboardInterrupt):
        return str(Stopped()), Stopped.exit_status
    kind = "" if isinstance(error, HpcalError | OSError) else f"{type(error).__name__}: "
    return f"Error: {kind}{error}", getattr(error, "exit_status", 1)


def nearest(typed: str, choices: Iterable[str], likeness: float = 0.6) -> str | None:
    known = {choice.lower(): choice for choice in choices}
    found = difflib.get_close_matches(typed.lower(), known, 1, likeness)
    return known[found[0]] if found else None


def guess(typed: str, choices: Iterable[str]) -> str:
    """Ends a message about an unknown name with the nearest right one, if any is near."""
    return f"; did you mean {name!r}?" if (name := nearest(typed, choices)) else ""


def suggestion(typed: str, choices: Iterable[str]) -> str:
    """Ends a message about an unknown name with the nearest right one, or else with them all."""
    known = {choice.lower(): choice for choice in choices}.values()
    return guess(typed, known).removeprefix("; ") or "choose from " + ", ".join(known)

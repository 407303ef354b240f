"""sbatch's options, from any of their spellings to one."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from hpcal.errors import BadInput

_LONG_NAMES = {
    "A": "account", "a": "array", "B": "extra-node-info", "b": "begin", "C": "constraint",
    "c": "cpus-per-task", "D": "chdir", "d": "dependency", "e": "error", "F": "nodefile",
    "G": "gpus", "H": "hold", "h": "help", "i": "input", "J": "job-name", "k": "no-kill",
    "L": "licenses", "M": "clusters", "m": "distribution", "N": "nodes", "n": "ntasks",
    "O": "overcommit", "o": "output", "p": "partition", "Q": "quiet", "q": "qos",
    "S": "core-spec", "s": "oversubscribe", "t": "time", "V": "version", "v": "verbose",
    "W": "wait", "w": "nodelist", "x": "exclude",
}  # fmt: skip

# These take no value, or one only after "=". Any other option takes the next word.
_SWITCHES = {
    "consolidate-segments", "contiguous", "exclusive", "get-user-env", "help", "hold",
    "ignore-pbs", "nice", "no-kill", "no-requeue", "oom-kill-step", "overcommit", "oversubscribe",
    "parsable", "propagate", "quiet", "reboot", "requeue", "resv-ports", "spread-job",
    "spread-segments", "stepmgr", "test-only", "usage", "use-min-nodes", "verbose", "version",
    "wait",
}  # fmt: skip


class Option(NamedTuple):
    name: str  # the long one, without dashes
    value: str | None = None

    def __str__(self) -> str:
        return f"--{self.name}" if self.value is None else f"--{self.name}={self.value}"


def parse(words: Iterable[str], switches: Collection[str] = ()) -> tuple[list[Option], list[str]]:
    """The options, and the words that belong to none. `switches` are the caller's own."""
    options: list[Option] = []
    others: list[str] = []
    rest = list(words)

    def value_of(name: str) -> str:
        if not rest:
            raise BadInput(f"--{name} needs a value")
        return rest.pop(0)

    while rest:
        word = rest.pop(0)
        if word == "--":
            return options, others + rest
        if long := re.fullmatch(r"--(\w[\w-]*)(?:=(.*))?", word, re.DOTALL):
            name, value = _completed(long[1]), long[2]
            if value is None and name not in {*_SWITCHES, *switches}:
                value = value_of(name)
            options.append(Option(name, value))
        elif not word.startswith("-"):
            others.append(word)
        elif word[1:2] not in _LONG_NAMES:
            raise BadInput(f"sbatch has no option {word!r}; put -- before a file of that name")
        elif (name := _LONG_NAMES[word[1]]) not in _SWITCHES:
            options.append(Option(name, word[2:] or value_of(name)))
        else:
            options.append(Option(name))
            if word[2:]:  # more letters, as in -HN2
                rest.insert(0, f"-{word[2:]}")
    return options, others


def _completed(name: str) -> str:
    """sbatch accepts the start of a name, so a switch must be known by it too."""
    matches = [switch for switch in _SWITCHES if switch.startswith(name)]
    return matches[0] if len(matches) == 1 else name

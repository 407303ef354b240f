"""The text of a batch script, and the quoting that keeps users' text from becoming code."""

import os
import re
import shlex
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path

from hpcal.submission.options import Option


def standing_options(requeue: bool) -> list[Option]:
    """What the script's logic relies on."""
    options = [Option("signal", "B:USR1@60"), Option("open-mode", "append")]
    return [*options, Option("requeue")] if requeue else options


def batch_script(comment: str, options: Iterable[Option], setup: str, requeue: bool) -> str:
    """`setup` is shell code that sets the array `hpcal` and the word `mpi`."""
    head = ["#!/bin/bash", *(f"# {line}" for line in comment.splitlines())]
    head += map(_directive, options)
    ending = _template("requeue.sh") if requeue else 'calibrate "$@"\n'
    return "\n".join([*head, "", setup, "", _template("launch.sh"), ending])


def _template(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _directive(option: Option) -> str:
    if not str(option).isprintable():
        return f"# On sbatch's command line only: {shell_words([option])}"
    if option.value and re.search(r"""[\s"'\\#]""", option.value):
        # sbatch's quoting is not the shell's: it expands nothing, and a backslash always escapes.
        escaped = re.sub(r'["\\]', r"\\\g<0>", option.value)
        return f'#SBATCH --{option.name}="{escaped}"'
    return f"#SBATCH {option}"


def shell_words(words: Iterable[object]) -> str:
    """Always one line, since sbatch looks for directives even inside a quoted string."""
    return " ".join(_shell_word(str(word)) for word in words)


def _shell_word(text: str) -> str:
    if text.isprintable():
        return shlex.quote(text)
    escaped = re.sub(rb"[^ -~]|['\\]", lambda byte: rb"\x%02x" % ord(byte[0]), os.fsencode(text))
    return f"$'{escaped.decode()}'"


def literal_pattern(path: Path) -> str:
    """The value of --output that names just this file."""
    text = str(path)
    # One backslash anywhere turns off Slurm's % patterns, and with them %%.
    return text.replace("\\", "\\\\") if "\\" in text else text.replace("%", "%%")

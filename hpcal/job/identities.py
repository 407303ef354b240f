"""How the identities of two jobs differ."""

from collections.abc import Mapping, Sequence
from typing import Any


def changed_keys(
    old: Mapping[str, Any], new: Mapping[str, Any], free: Sequence[str] = ()
) -> set[str]:
    """But for those that begin as one of `free` does."""
    return {k for k in {*old, *new} if old.get(k) != new.get(k) and not k.startswith(tuple(free))}


def describe_changes(keys: set[str], old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    return "; ".join(_change(key, old.get(key), new.get(key)) for key in sorted(keys))


def _change(key: str, old: object, new: object) -> str:
    if "sha256:" in f"{old}{new}" or len(f"{old}{new}") > 60:
        return f"{key} has changed"
    return f"{key} was {'unset' if old is None else old} and is {'unset' if new is None else new}"

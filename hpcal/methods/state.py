"""A method's state as flat arrays and plain values, for a checkpoint, and back.

A state is a frozen dataclass of arrays, JSON values, None, and tuples and dataclasses of these.
Its annotations say what to rebuild, so a field may name one dataclass or tuple, and None.

Memory order changes how BLAS rounds. C and Fortran order are kept; a strided view comes back
packed, so a state should hold a copy instead.
"""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from types import MappingProxyType, NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

# The metadata of a field that only saves time. It comes back as its default.
DERIVED = MappingProxyType({"derived": True})


def flatten(state: Any) -> dict[str, Any]:
    """Keys are paths, such as `chains.segments.0.points`. The arrays are not copied."""
    return dict(_entries(state, ""))


def restore[State](kind: type[State], flat: Mapping[str, Any]) -> State:
    """The inverse of `flatten`. Keys that are not the state's are ignored."""
    return _rebuilt(kind, "", flat)


def _stored_fields(kind: Any) -> list[str]:
    return [field.name for field in fields(kind) if field.metadata != DERIVED]


def _child(key: str, name: str | int) -> str:
    return f"{key}.{name}" if key else str(name)


def _entries(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if is_dataclass(value):
        for name in _stored_fields(value):
            yield from _entries(getattr(value, name), _child(key, name))
    elif isinstance(value, tuple):
        yield _child(key, "length"), len(value)
        for index, item in enumerate(value):
            yield from _entries(item, _child(key, index))
    elif isinstance(value, np.ndarray) and np.isfortran(value):
        yield _child(key, "transposed"), value.T
    else:
        yield key, value.item() if isinstance(value, np.generic) else value


def _rebuilt(kind: Any, key: str, flat: Mapping[str, Any]) -> Any:
    if key in flat:
        return flat[key]
    if (transposed := _child(key, "transposed")) in flat:
        return flat[transposed].T
    if isinstance(kind, UnionType):
        kind = next(option for option in get_args(kind) if option is not NoneType)
    if get_origin(kind) is tuple:
        kinds = get_args(kind)
        if kinds[-1] is Ellipsis:
            kinds = kinds[:1] * flat[_child(key, "length")]
        return tuple(_rebuilt(item, _child(key, index), flat) for index, item in enumerate(kinds))
    if not (isinstance(kind, type) and is_dataclass(kind)):
        raise KeyError(key)
    hints = get_type_hints(kind)
    return kind(
        **{name: _rebuilt(hints[name], _child(key, name), flat) for name in _stored_fields(kind)}
    )

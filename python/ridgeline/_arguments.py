"""Turns what a caller passed into what the library takes, or raises `Error`."""

import json
import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any, SupportsIndex

from ridgeline import _core
from ridgeline.errors import Error

Count = SupportsIndex | str
"""A whole number, or text such as "32k"."""

Counts = Count | Iterable[Count]


def count(value: Any, name: str, least: int = 0) -> int:
    try:
        spelled = value if isinstance(value, str | bool) else operator.index(value)
    except TypeError:
        raise Error(f"{name} is {value!r}, which is not a count", "give a whole number") from None
    number = _core.parse_count(text(str(spelled), name), name)
    if number < least:
        raise Error(f"{name} is {number}", f"give {least} or more")
    return number


def optional_count(value: Count | None, name: str) -> int:
    """The library takes 0 for "not given", so a given value is at least 1."""
    return 0 if value is None else count(value, name, least=1)


def counts(values: Any, name: str, least: int = 0) -> list[int]:
    if values is None:
        return []
    try:
        items = [values] if isinstance(values, str | bytes) else list(values)
    except TypeError:
        items = [values]
    if not items:
        raise Error(f"{name} is empty", "give one entry per sequence")
    return [count(item, name, least) for item in items]


def height_and_width(size: Counts | None, name: str) -> tuple[int, int]:
    sides = counts(size.lower().split("x") if isinstance(size, str) else size, name, least=1)
    if len(sides) > 2:
        raise Error(f"{name} is {size!r}", "give one side, or (height, width)")
    return (sides[0], sides[-1]) if sides else (0, 0)


def named(values: object, name: str) -> list[tuple[str, Any]]:
    if values is None:
        return []
    if not isinstance(values, Mapping):
        raise Error(f"{name} is {values!r}", "give a dict whose keys are names")
    return [(text(key, f"a key of {name}"), value) for key, value in values.items()]


def shape(sizes: Any, name: str) -> list[int]:
    """An empty shape is that of a scalar."""
    if isinstance(sizes, str | bytes) or not isinstance(sizes, Iterable):
        raise Error(f"{name} is {sizes!r}", "give its sizes, as in (1, 3, 224, 224)")
    return [count(size, f"a size in {name}") for size in sizes]


def text(value: object, name: str) -> str:
    if value is None:
        return ""
    if not isinstance(value, str) or not value.isprintable():
        raise Error(f"{name} is {value!r}", "give a line of text")
    return value


def path(value: object, name: str) -> bytes:
    if not isinstance(value, str | os.PathLike) or b"\0" in os.fsencode(value):
        raise Error(f"{name} is {value!r}", "give a name, a path or a dict")
    return os.fsencode(value)


def as_json(value: object, name: str) -> str | None:
    """The JSON of a mapping or of an object with `to_dict()`; None for anything else."""
    if hasattr(value, "to_dict"):
        value = value.to_dict()
    if not isinstance(value, Mapping):
        return None
    try:
        return json.dumps(dict(value), default=_json_value)
    except (TypeError, ValueError) as problem:
        raise Error(f"{name} is not JSON: {problem}", "use only values that JSON has") from None


def _json_value(value: Any) -> object:
    """NumPy's numbers become Python's, and a torch dtype its name."""
    return value.tolist() if hasattr(value, "tolist") else str(value)

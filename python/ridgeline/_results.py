"""Builds result objects from the library's JSON."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

R = TypeVar("R", bound="Result")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Result:
    """An object whose attributes are the keys of one JSON object."""

    _json: Mapping[str, Any] = dataclasses.field(repr=False, compare=False)

    @classmethod
    def _read(cls: type[R], json: Mapping[str, Any], **parts: object) -> R:
        """`parts` stand in for the keys that are not plain values."""
        names = [field.name for field in dataclasses.fields(cls) if field.name not in parts]
        values = {name: _copy(json.get(name)) for name in names}
        return cls(**{**values, **parts, "_json": json})

    def to_dict(self) -> dict[str, Any]:
        """What `--format json` prints for this object. The caller may change it freely."""
        return {key: _copy(value) for key, value in self._json.items()}


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value

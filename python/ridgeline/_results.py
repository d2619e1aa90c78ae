"""Builds result objects from the library's JSON."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from ridgeline import _arguments, _core

Format = Literal["table", "markdown", "csv", "json", "html"]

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

    @classmethod
    def _read_all(cls: type[R], json: Mapping[str, Any], **parts: object) -> R:
        """The same, with each field that is annotated as a `Result` made into one."""
        for name, kind in get_type_hints(cls).items():
            if name not in parts and name in json:
                parts[name] = _convert(kind, json[name])
        return cls._read(json, **parts)

    @classmethod
    def _list(cls: type[R], items: Iterable[Mapping[str, Any]]) -> list[R]:
        return [cls._read(item) for item in items]

    def to_dict(self) -> dict[str, Any]:
        """What `--format json` prints for this object. The caller may change it freely."""
        return {key: _copy(value) for key, value in self._json.items()}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Report(Result):
    """A command's whole result, which can print itself."""

    _render: Callable[[str], str] = dataclasses.field(repr=False, compare=False)

    def render(self, format: Format = "table") -> str:
        """What the command prints with that `--format`."""
        return self._render(_arguments.text(format, "format"))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes it whole or not at all, as JSON unless the extension names another format."""
        target = _arguments.path(path, "path")
        _core.write_file(target, self._render(_core.format_for(target)))

    def __str__(self) -> str:
        return self.render()

    def _repr_markdown_(self) -> str:
        return self.render("markdown")

    def __getstate__(self) -> dict[str, Any]:
        # The library's own object cannot leave the process, but all that it can print can.
        rendered = {format: self.render(format) for format in get_args(Format)}
        return {**self.__dict__, "_render": rendered.__getitem__}


def _convert(kind: Any, value: Any) -> Any:
    inner = get_args(kind)
    if value is None:
        return None
    if get_origin(kind) is list:
        return [_convert(inner[0], item) for item in value]
    if get_origin(kind) is dict:
        return {key: _convert(inner[1], item) for key, item in value.items()}
    if type(None) in inner:
        return _convert(inner[0], value)
    if not inner and isinstance(kind, type) and issubclass(kind, Result):
        return kind._read_all(value)
    return _copy(value)


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value

"""From the `model` argument of `analyze` or `inspect` to the library's model."""

import os
import sys
from collections.abc import Mapping
from typing import Any

from ridgeline import _arguments, _core
from ridgeline.errors import Error
from ridgeline.pytorch import Capture, capture


def load(
    model: Any,
    query: _core.Query,
    inputs: tuple[Any, ...] = (),
    keyword_inputs: Mapping[str, Any] | None = None,
) -> _core.Model:
    """A PyTorch model is captured first, with the example inputs. No other model takes any."""
    if keyword_inputs is not None and not isinstance(keyword_inputs, Mapping):
        raise Error(f"keyword_inputs is {keyword_inputs!r}", "give a dict of the model's arguments")
    if _needs_capture(model):
        model = capture(model, *inputs, **(keyword_inputs or {}))
    elif inputs or keyword_inputs:
        raise Error(
            "example inputs apply only to a PyTorch module",
            "leave them out, and give every option by its keyword",
        )
    if isinstance(model, Capture):
        return _core.parse_model(model.to_json(), model.name, query)
    content = _arguments.as_json(model, "model")
    if content is not None:
        return _core.parse_model(content, "config", query)
    return _core.load_model(_arguments.path(model, "model"), query)


def _needs_capture(model: object) -> bool:
    if isinstance(model, str | os.PathLike):
        return os.fsdecode(model).endswith(".pt2")
    torch = sys.modules.get("torch")  # Whoever holds a module has imported it.
    return torch is not None and isinstance(model, torch.nn.Module | torch.export.ExportedProgram)

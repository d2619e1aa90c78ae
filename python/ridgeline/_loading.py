"""From the `model` argument of `analyze` or `inspect` to the library's model."""

import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from ridgeline import _arguments, _core
from ridgeline._arguments import Count, Counts
from ridgeline.errors import Error
from ridgeline.pytorch import Capture, capture


def query(
    *,
    cached_tokens: Counts | None,
    input_tokens: Counts | None,
    batch_size: Count | None,
    images: Count,
    image_size: Counts | None,
    encoder_tokens: Count | None,
    shapes: Mapping[str, Iterable[Count]] | None,
    dims: Mapping[str, Count] | None,
    weight_dtype: str | None,
    kv_dtype: str | None,
    as_family: str | None,
    file: str | None,
    nodes: bool = False,
) -> _core.Query:
    """Checks the options that say which step of the model is meant."""
    height, width = _arguments.height_and_width(image_size, "image_size")
    return _core.Query(
        cached_tokens=_arguments.counts(cached_tokens, "cached_tokens"),
        input_tokens=_arguments.counts(input_tokens, "input_tokens", least=1),
        batch_size=_arguments.optional_count(batch_size, "batch_size"),
        images=_arguments.count(images, "images"),
        image_height=height,
        image_width=width,
        encoder_tokens=_arguments.optional_count(encoder_tokens, "encoder_tokens"),
        weight_dtype=_arguments.text(weight_dtype, "weight_dtype"),
        kv_dtype=_arguments.text(kv_dtype, "kv_dtype"),
        as_family=_arguments.text(as_family, "as_family"),
        file=_arguments.text(file, "file"),
        shapes=[
            (name, _arguments.shape(sizes, f"the shape of {name}"))
            for name, sizes in _arguments.named(shapes, "shapes")
        ],
        dims=[(name, _arguments.count(n, name)) for name, n in _arguments.named(dims, "dims")],
        source_nodes=bool(nodes),
    )


def load(
    model: Any,
    query: _core.Query,
    inputs: tuple[Any, ...] = (),
    keyword_inputs: Mapping[str, Any] | None = None,
) -> _core.Model:
    held = in_memory(model, inputs, keyword_inputs)
    if held is None:
        return _core.load_model(_arguments.path(model, "model"), query)
    return _core.parse_model(held[1], held[0], query)


def in_memory(
    model: Any, inputs: tuple[Any, ...] = (), keyword_inputs: Mapping[str, Any] | None = None
) -> tuple[str, str] | None:
    """The name and the JSON of a model that is not a file.

    A PyTorch model is captured first, with the example inputs. No other model takes any.
    """
    if keyword_inputs is not None and not isinstance(keyword_inputs, Mapping):
        raise Error(f"keyword_inputs is {keyword_inputs!r}", "give a dict of the model's arguments")
    if needs_capture(model):
        model = capture(model, *inputs, **(keyword_inputs or {}))
    elif inputs or keyword_inputs:
        raise Error(
            "example inputs apply only to a PyTorch module",
            "leave them out, and give every option by its keyword",
        )
    if isinstance(model, Capture):
        return model.name, model.to_json()
    content = _arguments.as_json(model, "model")
    return None if content is None else ("config", content)


def needs_capture(model: object) -> bool:
    if isinstance(model, str | os.PathLike):
        return os.fsdecode(model).endswith(".pt2")
    torch = sys.modules.get("torch")  # Whoever holds a module has imported it.
    return torch is not None and isinstance(model, torch.nn.Module | torch.export.ExportedProgram)

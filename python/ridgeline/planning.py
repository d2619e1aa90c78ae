"""Placement across devices under limits on energy, time and transitions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from ridgeline import _commands, _loading
from ridgeline._commands import Source, StepOptions
from ridgeline._results import Report, Result
from ridgeline.pytorch import capture

if TYPE_CHECKING:
    from typing_extensions import Unpack

Rules = Mapping[str | int, str] | Sequence[str] | str
"""Layers to a device, as a dict or as text such as "conv1*:dla"."""


@dataclass(frozen=True, kw_only=True)
class Fragment(Result):
    """Consecutive layers on one device. The hand-over is the one that leads to it."""

    fragment_id: str
    device: str
    node: str
    precision: str | None
    first_layer: int
    layers: int
    time_ms: float
    energy_mj: float
    handover_bytes: int
    handover_ms: float
    handover_mj: float
    nodes: list[str] = field(repr=False)
    inputs: list[str]
    outputs: list[str]


@dataclass(frozen=True, kw_only=True)
class Place(Result):
    device: str
    node: str


@dataclass(frozen=True, kw_only=True)
class Transfer(Result):
    tensor: str
    bytes: int
    from_fragment: str
    to_fragment: str


@dataclass(frozen=True, kw_only=True)
class FeatureFlags(Result):
    overlap_io: bool
    micro_batching: bool


@dataclass(frozen=True, kw_only=True)
class Lowering(Result):
    device: str
    from_precision: str
    to_precision: str
    layers: int


@dataclass(frozen=True, kw_only=True)
class Baseline(Result):
    """The whole model on one device, or the reason why that is impossible."""

    device: str
    time_ms: float | None
    energy_mj: float | None
    reason: str | None


@dataclass(frozen=True, kw_only=True)
class FrontierPoint(Result):
    time_ms: float
    energy_mj: float
    transitions: int


@dataclass(frozen=True, kw_only=True)
class ExecutionPlan(Report):
    """A feasible placement. `save("plan.json")` writes the file that `build` reads."""

    schema: str
    feasible: bool
    plan_id: str
    time_ms: float
    energy_mj: float
    transitions: int
    optimal: bool
    bound: float | None
    """No plan has a lower objective."""
    solver: str
    timed_out: bool
    time_basis: str
    energy_basis: str
    assignment: list[str] = field(repr=False)
    fragments: list[Fragment]
    placement: dict[str, Place]
    transfers: list[Transfer]
    feature_flags: FeatureFlags
    lowered: list[Lowering]
    baselines: list[Baseline]
    frontier: list[FrontierPoint] = field(repr=False)
    frontier_complete: bool
    warnings: list[str]


def plan(
    model: Any = None,
    *inputs: Any,
    keyword_inputs: Mapping[str, Any] | None = None,
    platform: Source | None = None,
    costs: Source | None = None,
    energy_target: float | None = None,
    energy_ratio: float | None = None,
    max_latency_ms: float | None = None,
    max_transitions: int | None = None,
    objective: Literal["time", "energy"] | None = None,
    pin: Rules | None = None,
    exclude: Rules | None = None,
    min_precision: str | None = None,
    precision: Mapping[str, str] | None = None,
    frontier: bool = False,
    **step: "Unpack[StepOptions]",
) -> ExecutionPlan | None:
    """The best placement of `model` on `platform`, or of the layers of a cost table.

    The options are those of `ridgeline plan`; `energy_target` is in millijoules. If no plan meets
    the limits, the result is None, and the logger "ridgeline" is told what would do.

    Raises:
        Error: A `ValueError` that names the cause and the remedy.
    """
    options = dict(locals())
    del options["inputs"], options["keyword_inputs"], options["step"]
    if _loading.needs_capture(model):
        options["model"] = capture(model, *inputs, **(keyword_inputs or {}))
    elif inputs or keyword_inputs:
        _loading.in_memory(model, inputs, keyword_inputs)  # It says that they do not apply.
    return _commands.feasible_result(ExecutionPlan, _commands.call("plan", {**options, **step}))

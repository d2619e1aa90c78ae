"""Research modules: `from ridgeline.research import axonn` loads one, and nothing else does.

A module has a function for each of its commands, whose keyword arguments are the command's options.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from ridgeline import _commands
from ridgeline._results import Report
from ridgeline.errors import Error
from ridgeline.execution import Build
from ridgeline.planning import ExecutionPlan

_RESULTS: dict[str, type[Report]] = {"ridgeline.plan/1": ExecutionPlan, "ridgeline.built/1": Build}


@dataclass(frozen=True)
class ModuleInfo:
    name: str
    paper: str
    goal: str


def modules() -> list[ModuleInfo]:
    """Those whose requirements are installed. None is loaded."""
    listing = json.loads(_commands.call("research", {}).render("json"))
    return [ModuleInfo(**entry) for entry in listing["modules"]]


def discover_submodules() -> list[str]:
    """Their names."""
    return [module.name for module in modules()]


def _function(module: str, command: dict[str, Any]) -> Callable[..., Report | None]:
    flags = [option["name"] for option in command["options"]]

    def function(model: Any = None, /, **options: Any) -> Report | None:
        if model is not None:
            options["model" if "MODEL" in flags else "onnx"] = model
        outcome = _commands.call(command["name"], options, module)
        kind = _RESULTS.get(json.loads(outcome.render("json")).get("schema"), Report)
        return _commands.feasible_result(kind, outcome)

    function.__name__ = function.__qualname__ = command["name"]
    function.__doc__ = "\n    ".join(
        [f"{command['help']}.\n\nArgs:"]
        + [
            f"{option['name'].lstrip('-').replace('-', '_').lower()}: {option['help']}"
            for option in command["options"]
        ]
    )
    return function


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    try:
        manifest = json.loads(_commands.call("research", {"name": name}).render("json"))
    except Error as error:
        raise AttributeError(f"{error.cause}; {error.remedy}") from None
    module = ModuleType(f"{__name__}.{name}", f"{manifest['paper']}\n\n{manifest['goal']}.")
    for command in manifest["commands"]:
        setattr(module, command["name"].replace("-", "_"), _function(name, command))
    for alias, meant in manifest["aliases"].items():
        setattr(module, alias, getattr(module, meant.replace("-", "_")))
    globals()[name] = sys.modules[module.__name__] = module
    return module

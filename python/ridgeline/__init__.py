"""What a model computes, moves and stores, layer by layer, and what bounds it on a device."""

from ridgeline import _core, blocks, patterns, research
from ridgeline.analysis import Analysis, Layer, analyze
from ridgeline.errors import AnalysisWarning, Error
from ridgeline.execution import Build, CostTable, Run, build, calibrate, profile, run
from ridgeline.hardware import Device, device, devices
from ridgeline.inspection import Inspection, inspect
from ridgeline.patterns import pattern_names, register_pattern, unregister_pattern
from ridgeline.planning import ExecutionPlan, plan
from ridgeline.pytorch import Capture, capture, register_hook, unregister_hook
from ridgeline.registry import families, register_family, unregister_family
from ridgeline.serving import Sizing, size

__version__ = _core.version()

__all__ = [
    "Analysis",
    "AnalysisWarning",
    "Build",
    "Capture",
    "CostTable",
    "Device",
    "Error",
    "ExecutionPlan",
    "Inspection",
    "Layer",
    "Run",
    "Sizing",
    "analyze",
    "blocks",
    "build",
    "calibrate",
    "capture",
    "device",
    "devices",
    "families",
    "inspect",
    "pattern_names",
    "patterns",
    "plan",
    "profile",
    "register_family",
    "register_hook",
    "register_pattern",
    "research",
    "run",
    "size",
    "unregister_family",
    "unregister_hook",
    "unregister_pattern",
]

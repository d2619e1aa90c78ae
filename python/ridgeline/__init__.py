"""What a model computes, moves and stores, layer by layer, and what bounds it on a device."""

from ridgeline import _core, blocks
from ridgeline.analysis import Analysis, Layer, analyze
from ridgeline.errors import AnalysisWarning, Error
from ridgeline.hardware import Device, device, devices
from ridgeline.pytorch import Capture, capture, register_hook, unregister_hook
from ridgeline.registry import families, register_family, unregister_family

__version__ = _core.version()

__all__ = [
    "Analysis",
    "AnalysisWarning",
    "Capture",
    "Device",
    "Error",
    "Layer",
    "analyze",
    "blocks",
    "capture",
    "device",
    "devices",
    "families",
    "register_family",
    "register_hook",
    "unregister_family",
    "unregister_hook",
]

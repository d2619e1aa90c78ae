"""What a model computes, moves and stores, layer by layer, and what bounds it on a device."""

from ridgeline import _core, blocks
from ridgeline.analysis import Analysis, Layer, analyze
from ridgeline.errors import AnalysisWarning, Error
from ridgeline.hardware import Device, device, devices
from ridgeline.registry import families, register_family, unregister_family

__version__ = _core.version()

__all__ = [
    "Analysis",
    "AnalysisWarning",
    "Device",
    "Error",
    "Layer",
    "analyze",
    "blocks",
    "device",
    "devices",
    "families",
    "register_family",
    "unregister_family",
]

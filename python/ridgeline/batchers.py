"""Calibration data for `batcher=`. Any iterable of arrays, or of dicts of them, serves as well."""

from ridgeline._worker.batchers import ImageBatcher, SyntheticBatcher

__all__ = ["ImageBatcher", "SyntheticBatcher"]

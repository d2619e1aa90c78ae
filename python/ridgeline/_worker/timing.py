"""Timing that holds up on a machine whose speed drifts."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from .protocol import progress

Key = TypeVar("Key")
_BURST = 5


def measure(
    tasks: Mapping[Key, Callable[[], object]],
    iterations: int,
    warmup: int,
    label: str,
    span: tuple[float, float] = (0, 1),
) -> dict[Key, list[float]]:
    """The milliseconds of each run of each task.

    Tasks take turns, so that a slow second falls on all alike. A turn is a few runs after one that
    is not timed, since the other tasks have cooled the caches.
    """
    times: dict[Key, list[float]] = {key: [] for key in tasks}
    for done in range(0, iterations, _BURST):
        for key, task in tasks.items():
            for _ in range(warmup if done == 0 else min(warmup, len(tasks) - 1, 1)):
                task()
                progress(span[0] + (span[1] - span[0]) * done / iterations, label)
            for _ in range(min(_BURST, iterations - done)):
                start = time.perf_counter()
                task()
                times[key].append(1000 * (time.perf_counter() - start))
            progress(span[0] + (span[1] - span[0]) * done / iterations, label)
    return times


def summary(times: Sequence[float]) -> dict[str, float]:
    """The median, and the interquartile range as a share of it."""
    middle = statistics.median(times)
    low, _, high = statistics.quantiles(times, method="inclusive") if len(times) > 1 else (0, 0, 0)
    return {"time_ms": middle, "spread": (high - low) / middle}


def power_window(task: Callable[[], object], seconds: float) -> dict[str, float]:
    """Keeps a device busy, and says when it was, less the time that its power took to settle."""
    start = time.monotonic()
    while time.monotonic() < start + seconds:
        task()
    return {"begin_s": start + seconds / 3, "end_s": time.monotonic()}

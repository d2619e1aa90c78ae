"""Runs a plan's fragments in sequence, or overlapped."""

import time
from collections.abc import Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from .ort_stage import Stage
from .tensors import Feed


def in_sequence(stages: Sequence[Stage], feed: Feed, laps: list[list[float]] | None = None) -> Feed:
    """Adds to `laps` the milliseconds of each stage."""
    values = dict(feed)
    times = []
    for stage in stages:
        start = time.perf_counter()
        values.update(stage.run(values))
        times.append(1000 * (time.perf_counter() - start))
    if laps is not None:
        laps.append(times)
    return values


class Pipeline:
    """Each device has a thread that computes and one that receives.

    A fragment starts once its own inputs have arrived, so hand-overs, independent towers and
    micro-batches all overlap with other devices' work.
    """

    def __init__(self, devices: Collection[str]) -> None:
        self.computing = {device: ThreadPoolExecutor(1) for device in devices}
        self.receiving = {device: ThreadPoolExecutor(1) for device in devices}

    def __enter__(self) -> "Pipeline":
        return self

    def __exit__(self, *exception: object) -> None:
        for lane in (*self.computing.values(), *self.receiving.values()):
            lane.shutdown(cancel_futures=True)

    def run(self, stages: Sequence[Stage], feed: Feed, outputs: list[str], parts: int = 1) -> Feed:
        sources: list[dict[str, Future[Feed]]] = []
        for part in range(parts):
            given: Future[Feed] = Future()
            given.set_result(
                {n: np.split(v, parts)[part] for n, v in feed.items()} if parts > 1 else feed
            )
            sources.append(dict.fromkeys(feed, given))
        for stage in stages:
            for made in sources:
                needed = {name: made[name] for name in stage.specs}
                arrived = self.receiving[stage.device].submit(_receive, stage, needed)
                done = self.computing[stage.device].submit(_compute, stage, arrived)
                made.update(dict.fromkeys(stage.outputs, done))
        results = {name: [made[name].result()[name] for made in sources] for name in outputs}
        return {name: np.concatenate(v) if parts > 1 else v[0] for name, v in results.items()}


def _receive(stage: Stage, needed: dict[str, Future[Feed]]) -> dict[str, Any]:
    return {name: stage.receive(source.result()[name]) for name, source in needed.items()}


def _compute(stage: Stage, arrived: Future[dict[str, Any]]) -> Feed:
    return stage.run(arrived.result())

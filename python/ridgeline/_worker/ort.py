"""What Ridgeline asks of ONNX Runtime."""

import os
import platform
import statistics
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import onnxruntime

from . import ort_roofs, pipeline, tensors, timing
from .ort_convert import Converter
from .ort_stage import Stage, reference_outputs
from .protocol import Json, Refusal, progress, warn
from .tensors import Feed


def hello(request: Json) -> Json:
    onnxruntime.set_default_logger_severity(3)
    return {
        "version": onnxruntime.__version__,
        "providers": onnxruntime.get_available_providers(),
        "machine": f"{platform.node()} {platform.machine()}",
        "cores": len(os.sched_getaffinity(0)),
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
    }


def calibrate(request: Json) -> Json:
    return ort_roofs.measure(request["threads"] or len(os.sched_getaffinity(0)), hello(request))


def _profile_device(stage: Json, folder: str, request: Json) -> tuple[Stage, Feed, Json]:
    traced = Stage(stage, folder, request["options"], traced=True)
    feed = tensors.random_feed(traced.specs, 0)
    kernels, strays = traced.kernels(feed, min(request["iterations"], 10), request["warmup"])
    for message in strays:
        warn(message)
    del traced
    whole = Stage(stage, folder, request["options"])
    window = timing.power_window(partial(whole.run, feed), request["power_window_s"])
    return whole, feed, {"kernels": kernels, **window}


def profile(request: Json) -> Json:
    folder = request["scratch"]
    converter = Converter(request, folder)
    cuts = request["cuts"]
    wholes: dict[str, Stage] = {}
    devices: Json = {}
    feed: Feed = {}
    for index, stage in enumerate(request["stages"]):
        progress(0.3 * index / len(request["stages"]), f"profiling {stage['device']}")
        try:
            name = stage["device"]
            wholes[name], feed, devices[name] = _profile_device(
                converter.copy(stage), folder, request
            )
        except Stage.FellBack as problem:
            warn(f"{problem.args[0]}, so it is left out")
    if not wholes:
        raise Refusal("no device of the platform works", "check its providers")

    stages = [stage for stage in request["stages"] if stage["device"] in wholes]
    cuts = cuts if len(stages) > 1 else []
    runs: dict[str, list[float]] = defaultdict(list)
    splits = []
    rounds = max(len(cuts), 1)
    for number, cut in enumerate(cuts or [None]):
        tasks: dict[tuple[str, ...], Callable[[], object]] = {
            (name,): partial(whole.run, feed) for name, whole in wholes.items()
        }
        halves = [
            [Stage(converter.copy({**s, "file": file}), folder, request["options"]) for s in stages]
            for file in (cut["files"] if cut else [])
        ]
        for first in halves[0] if halves else []:
            for second in (other for other in halves[1] if other.device != first.device):
                chain = partial(pipeline.in_sequence, [first, second], feed)
                tasks[first.device, second.device] = chain
        span = (0.3 + 0.7 * number / rounds, 0.3 + 0.7 * (number + 1) / rounds)
        iterations = -(-request["iterations"] // min(rounds, 2))
        times = timing.measure(tasks, iterations, min(request["warmup"], 1), "timing", span)
        medians = {key: statistics.median(samples) for key, samples in times.items()}
        for name in wholes:
            runs[name] += times[name,]
        splits += [
            {
                "cut": cut["cut"],
                "from": key[0],
                "to": key[1],
                "time_ms": time_ms,
                "from_whole_ms": medians[key[:1]],
                "to_whole_ms": medians[key[1:]],
            }
            for key, time_ms in medians.items()
            if len(key) == 2
        ]
        tasks, halves = {}, []
    for name, samples in runs.items():
        devices[name].update(timing.summary(samples))
    return {"devices": devices, "splits": splits}


def build(request: Json) -> Json:
    folder = request["folder"]
    converter = Converter(request, folder)
    stages = request["stages"] + (request["micro_batching"] or {}).get("stages", [])
    for index, stage in enumerate(stages):
        progress(index / len(stages), f"preparing {stage['file']}")
        converter.replace(stage)
    departures = []
    feed: Feed = {}
    for stage in request["stages"]:
        progress(1, f"checking {stage['file']}")
        elsewhere = stage["provider"] != "CPUExecutionProvider"
        loaded = Stage(stage, folder, request["options"], traced=elsewhere)
        feed = tensors.random_feed(loaded.specs, 0) | feed
        if elsewhere:
            departures += loaded.kernels(feed, 1, 0)[1]
        feed |= loaded.run(feed)
    return {"departures": departures}


def run(request: Json) -> Json:
    built, folder, names = request["build"], request["folder"], request["outputs"]
    stages = [Stage(stage, folder, built["options"]) for stage in built["stages"]]
    made = {name for stage in stages for name in stage.outputs if name not in stage.specs}
    specs = {n: spec for stage in stages for n, spec in stage.specs.items() if n not in made}
    feed = tensors.requested_feed(specs, request)

    laps: list[list[float]] = []
    with pipeline.Pipeline({stage.device for stage in stages}) as lanes:
        tasks: dict[str, Callable[[], Feed]] = {
            "plain": partial(pipeline.in_sequence, stages, feed, laps)
        }
        if request["overlap_io"]:
            tasks["overlap_io"] = partial(lanes.run, stages, feed, names)
        micro = built["micro_batching"] if request["micro_batching"] else None
        if micro:
            small = [Stage(stage, folder, built["options"]) for stage in micro["stages"]]
            tasks["micro_batching"] = partial(lanes.run, small, feed, names, micro["parts"])
        times = timing.measure(tasks, request["iterations"], request["warmup"], "running")
        laps = laps[request["warmup"] :]
        outputs = [{n: v for n, v in task().items() if n in names} for task in tasks.values()]

    result: Json = timing.summary(times.pop("plain"))
    result["features"] = {name: statistics.median(samples) for name, samples in times.items()}
    result["fragments"] = {
        stage["fragment_id"]: statistics.median(lap[index] for lap in laps)
        for index, stage in enumerate(built["stages"])
    }
    if request["reference"]:
        expected = reference_outputs(request, feed)
        result["max_abs_error"] = max(tensors.max_abs_error(ours, expected) for ours in outputs)
    tensors.save_outputs(outputs[0], request)
    return result

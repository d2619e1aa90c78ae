"""A TensorRT engine with its buffers, and the CUDA calls that those need."""

import functools
import importlib
import json
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorrt

from .protocol import Json, Refusal, marked, send
from .tensors import Array, Feed, Spec


class Logger(tensorrt.ILogger):  # type: ignore[misc]
    """Passing messages on also shows that a long build is alive."""

    def __init__(self) -> None:
        tensorrt.ILogger.__init__(self)
        self.errors: list[str] = []

    @staticmethod
    @functools.cache
    def shared() -> "Logger":
        return Logger()

    def log(self, severity: tensorrt.ILogger.Severity, msg: str) -> None:
        levels = tensorrt.ILogger.Severity
        if severity in (levels.ERROR, levels.INTERNAL_ERROR):
            self.errors.append(msg)
        send(
            **(
                {"progress": -1, "label": "TensorRT"}
                if severity == levels.VERBOSE
                else {"info": msg}
            )
        )

    def refusal(self, what: str, remedy: str) -> Refusal:
        return Refusal(what + "".join(f": {error}" for error in self.errors[-1:]), remedy)


@functools.cache
def _runtime() -> Any:
    try:
        return importlib.import_module("cuda.bindings.runtime")
    except ImportError:
        return importlib.import_module("cuda.cudart")  # Before cuda-python 12.6.


def cuda(function: str, *arguments: Any) -> Any:
    status, *results = getattr(_runtime(), function)(*arguments)
    if int(status) != 0:
        raise Refusal(f"{function} failed with {status!r}", "check that a GPU and its driver work")
    return results[0] if results else None


def device_name() -> str:
    return bytes(cuda("cudaGetDeviceProperties", 0).name).decode(errors="replace").strip("\0")


class Buffer:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.size = int(np.prod(spec.shape)) * spec.dtype.itemsize
        self.address = int(cuda("cudaMalloc", max(self.size, 1)))

    def upload(self, values: Array) -> None:
        host = np.ascontiguousarray(values, self.spec.dtype)
        kind = _runtime().cudaMemcpyKind.cudaMemcpyHostToDevice
        cuda("cudaMemcpy", self.address, host.ctypes.data, self.size, kind)

    def download(self) -> Array:
        host = np.empty(self.spec.shape, self.spec.dtype)
        kind = _runtime().cudaMemcpyKind.cudaMemcpyDeviceToHost
        cuda("cudaMemcpy", host.ctypes.data, self.address, self.size, kind)
        return host

    def free(self) -> None:
        cuda("cudaFree", self.address)


def spec_of(name: str, shape: Any, dtype: tensorrt.DataType) -> Spec:
    if min(shape, default=0) < 0:
        raise Refusal(f"the shape of '{name}' depends on data", "use --backend onnxruntime")
    types = {"FLOAT": "float32", "HALF": "float16"}  # Older versions' nptype needs an old NumPy.
    return Spec(tuple(shape), np.dtype(types.get(dtype.name, dtype.name.lower())))


class _Profiler(tensorrt.IProfiler):  # type: ignore[misc]
    def __init__(self) -> None:
        tensorrt.IProfiler.__init__(self)
        self.times: dict[str, list[float]] = defaultdict(list)

    def report_layer_time(self, layer_name: str, ms: float) -> None:
        self.times[layer_name].append(ms)


class Engine:
    def __init__(self, plan: bytes, dla_core: int, stages: Sequence[Json]) -> None:
        self.runtime = tensorrt.Runtime(Logger.shared())
        if any(stage["kind"] == "dla" for stage in stages):
            self.runtime.DLA_core = dla_core
        self.engine = self.runtime.deserialize_cuda_engine(plan)
        if self.engine is None:
            raise Logger.shared().refusal("the engine does not load", "build it on this machine")
        self.context = self.engine.create_execution_context()
        self.buffers: dict[str, Buffer] = {}
        self.specs: dict[str, Spec] = {}
        for index in range(self.engine.num_io_tensors):
            name = self.engine.get_tensor_name(index)
            shape, dtype = self.engine.get_tensor_shape(name), self.engine.get_tensor_dtype(name)
            self.buffers[name] = Buffer(spec_of(name, shape, dtype))
            if self.engine.get_tensor_mode(name) == tensorrt.TensorIOMode.INPUT:
                self.specs[name] = self.buffers[name].spec

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *exception: object) -> None:
        for buffer in self.buffers.values():
            buffer.free()

    def layers(self) -> Json:
        inspector = self.engine.create_engine_inspector()
        text = inspector.get_engine_information(tensorrt.LayerInformationFormat.JSON)
        return {"Layers": json.loads(text, strict=False)["Layers"]}

    def upload(self, feed: Feed) -> None:
        for name in self.specs:
            self.buffers[name].upload(feed[name])

    def execute(self) -> None:
        """Returns once the device has finished."""
        with marked("engine"):
            if not self.context.execute_v2([buffer.address for buffer in self.buffers.values()]):
                raise Logger.shared().refusal("the engine failed to run", "build it again")

    def download(self) -> Feed:
        return {name: b.download() for name, b in self.buffers.items() if name not in self.specs}

    def kernels(self, iterations: int) -> list[Json]:
        profiler = self.context.profiler = _Profiler()
        for _ in range(iterations):
            self.execute()
        return [{"name": n, "medianMs": statistics.median(t)} for n, t in profiler.times.items()]

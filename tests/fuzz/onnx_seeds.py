"""Writes seeds for fuzz_onnx into a folder, from the models that the Python tests use."""

import sys
from pathlib import Path

import onnx

sys.path.append(str(Path(__file__).parents[1] / "python"))
from test_onnx_nodes import plain_cases, prepared
from test_onnx_runtime import GPU_ONLY, RUNNABLE, lone_node


def write_seed(model: onnx.ModelProto, path: Path) -> None:
    for tensor in model.graph.initializer:
        if len(tensor.raw_data) > 64:
            tensor.ClearField("raw_data")  # Changing a weight finds nothing.
    if model.ByteSize() <= 8192:
        path.write_bytes(model.SerializeToString())


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for case in plain_cases():
        write_seed(prepared(case)[0], folder / case.name)
    for i, node in enumerate([*RUNNABLE, *(node for node, _ in GPU_ONLY)]):
        op, operands, _, outputs, attributes = node.values
        path = lone_node(op, operands, outputs, attributes, folder / f"{op}{i}.onnx")
        write_seed(onnx.load(path), path)


if __name__ == "__main__":
    main()

"""Output shapes against ONNX's own backend node tests. `pytest -s` prints the count."""

import collections
import warnings

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import ridgeline

pytestmark = pytest.mark.filterwarnings("ignore::ridgeline.AnalysisWarning")

# The inputs whose values decide a shape, which an export holds as initializers.
SHAPE_INPUTS = {
    "AffineGrid": [1],
    "BlackmanWindow": [0],
    "CenterCropPad": [1],
    "Col2Im": [1, 2],
    "ConstantOfShape": [0],
    "DFT": [1, 2],
    "Expand": [1],
    "HammingWindow": [0],
    "HannWindow": [0],
    "Loop": [0, 1],
    "MaxUnpool": [2],
    "MelWeightMatrix": [0, 1],
    "OneHot": [1],
    "Pad": [1, 3],
    "Range": [0, 1, 2],
    "Reduce": [1],
    "Reshape": [1],
    "Resize": [1, 2, 3],
    "Slice": [1, 2, 3, 4],
    "Split": [1],
    "SplitToSequence": [1],
    "Squeeze": [1],
    "STFT": [1, 3],
    "Tile": [1],
    "TopK": [1],
    "Unpack": [1],
    "Unsqueeze": [1],
    "Upsample": [1],
}


def shape_inputs(graph):
    """The names that reach such an input through their values."""
    names = set()
    for node in reversed(graph.node):
        for attribute in node.attribute:
            names |= shape_inputs(attribute.g)
        kind = "Reduce" if node.op_type.startswith("Reduce") else node.op_type
        names |= {node.input[i] for i in SHAPE_INPUTS.get(kind, []) if i < len(node.input)}
        if names & set(node.output) - {""} and node.op_type not in ("Shape", "Size"):
            names |= set(node.input[:1] if node.op_type == "CastLike" else node.input)
            names |= {name for a in node.attribute for inner in a.g.node for name in inner.input}
    return names


def is_tensor(value):
    return isinstance(value, np.ndarray | np.generic | TensorProto)


def shape_of(value):
    return list(value.dims if isinstance(value, TensorProto) else value.shape)


def prepared(case):
    """The model with no declared result shape to copy from, and its inputs' shapes."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    graph = model.graph
    deciding = shape_inputs(graph)
    shapes = {}
    for declared, value in zip(graph.input, case.data_sets[0][0], strict=True):
        if declared.name in deciding:
            whole = isinstance(value, TensorProto)
            graph.initializer.append(value if whole else numpy_helper.from_array(np.asarray(value)))
            graph.initializer[-1].name = declared.name
        else:
            shapes[declared.name] = shape_of(value)
    del graph.value_info[:]
    for output in graph.output:
        output.ClearField("type")
    return model, shapes


def verdict_on(case, path):
    model, shapes = prepared(case)
    path.write_bytes(model.SerializeToString())
    try:
        result = ridgeline.analyze(path, shapes=shapes, tensors=True)
    except ridgeline.Error as error:
        return "refused", error.cause
    verdict = "exact", ""
    for output, value in zip(model.graph.output, case.data_sets[0][1], strict=True):
        if not is_tensor(value):
            continue  # A sequence has no one shape.
        found, real = result.tensors.get(output.name), shape_of(value)
        if found is None:
            return ("reported" if result.unknown_ops else "wrong"), "; ".join(result.warnings)
        if output.name in result.bounded_tensors:
            if len(found) != len(real) or any(np.less(found, real)):
                return "wrong", f"{found} does not bound {real}"
            verdict = "bounded", ""
        elif found != real:
            return "wrong", f"{found}, not {real}"
    return verdict


def plain_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The cases overflow and divide by zero on purpose.
        cases = collect_testcases()
    return [
        case
        for case in cases
        if all(value.type.HasField("tensor_type") for value in case.model.graph.input)
        and any(map(is_tensor, case.data_sets[0][1]))
    ]


def test_shapes_agree_with_the_backend_node_tests(tmp_path):
    cases = plain_cases()
    found = collections.defaultdict(dict)
    for case in cases:
        verdict, detail = verdict_on(case, tmp_path / "case.onnx")
        found[verdict][case.name] = detail
    print(f"\nonnx {onnx.__version__}: {len(cases)} cases", {k: len(v) for k, v in found.items()})
    for name, detail in (found["refused"] | found["reported"] | found["wrong"]).items():
        print(f"{name}: {detail}")
    assert len(cases) > 1000
    assert not found["wrong"]
    assert len(found["exact"]) + len(found["bounded"]) >= 0.95 * len(cases)

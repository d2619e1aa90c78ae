"""ONNX Runtime's own ops, and the models that its tools write, against a run in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper, numpy_helper
from onnxruntime import quantization

import ridgeline

pytestmark = pytest.mark.filterwarnings("ignore::ridgeline.AnalysisWarning")


def f32(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def u8(*shape):
    return np.ones(shape, np.uint8)


def i32(value):
    return np.array(value, np.int32)


def model_of(nodes, inputs, weights):
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    stored = [numpy_helper.from_array(value, name) for name, value in weights.items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in nodes[-1].output if name]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "test", declared, outputs, stored)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def session_of(model, level=ort.GraphOptimizationLevel.ORT_DISABLE_ALL, save_as=""):
    options = ort.SessionOptions()
    options.graph_optimization_level = level
    options.optimized_model_filepath = str(save_as)
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return ort.InferenceSession(model.SerializeToString(), options)


def analysis_checked_by_a_run(path, inputs):
    """Asserts that every tensor has the shape that a run gives it."""
    model = onnx.load(path)
    names = [name for node in model.graph.node for name in node.output if name]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    result = ridgeline.analyze(path, tensors=True)
    assert result.unknown_ops == []
    for name, value in zip(names, session_of(model).run(names, inputs), strict=True):
        if name in result.bounded_tensors:
            assert all(np.greater_equal(result.tensors[name], value.shape)), name
        else:
            assert result.tensors[name] == list(value.shape), name
    return result


def case(op, operands, macs, outputs=1, **attributes):
    return pytest.param(op, operands, macs, outputs, attributes, id=op)


def lone_node(op, operands, outputs, attributes, path):
    """The first operand is an input, and the others are initializers."""
    names = ["" if value is None else f"in{i}" for i, value in enumerate(operands)]
    results = [f"out{i}" for i in range(outputs)]
    node = helper.make_node(op, names, results, domain="com.microsoft", **attributes)
    weights = {name: value for name, value in zip(names[1:], operands[1:], strict=True) if name}
    onnx.save(model_of([node], {"in0": operands[0]}, weights), path)
    return path


# Two sequences of three tokens. With 4 heads of 16, a key costs each of them 4 x (16 + 16).
X = f32(2, 3, 64)
PER_KEY = 2 * 3 * 4 * 32
PAST = f32(2, 4, 5, 16)
GQA = {"num_heads": 4, "kv_num_heads": 2}
SCALE, ZERO = f32(), u8()
# fmt: off
RUNNABLE = [
    case("Attention", [X, f32(64, 192), f32(192)], 6 * 64 * 192 + 3 * PER_KEY, num_heads=4),
    case("Attention", [X, f32(64, 192), f32(192), None, f32(2, 2, 4, 5, 16)],
         6 * 64 * 192 + 8 * PER_KEY, 2, num_heads=4, unidirectional=1),
    case("Attention", [X, f32(64, 96), f32(96)], 6 * 64 * 96 + 6 * 3 * (16 + 64),
         num_heads=4, qkv_hidden_sizes=[16, 16, 64]),
    case("QAttention", [u8(2, 3, 64), u8(64, 192), f32(192), SCALE, SCALE],
         6 * 64 * 192 + 3 * PER_KEY, num_heads=4),
    case("MultiHeadAttention", [X, f32(2, 7, 64), f32(2, 7, 32)], 6 * 7 * (64 + 32), num_heads=4),
    case("MultiHeadAttention", [X, PAST, PAST], 5 * PER_KEY, num_heads=4),
    case("MultiHeadAttention", [X, X, X, None, None, None, PAST, PAST], 8 * PER_KEY, 3,
         num_heads=4),
    case("GroupQueryAttention", [X, f32(2, 3, 32), f32(2, 3, 32), None, None, i32([2, 2]), i32(3)],
         3 * PER_KEY, 3, **GQA),
    case("GroupQueryAttention",
         [f32(2, 1, 128), None, None, f32(2, 2, 5, 16), f32(2, 2, 5, 16), i32([5, 5]), i32(6),
          f32(9, 8), f32(9, 8)], 6 * PER_KEY // 3, 3, do_rotary=1, local_window_size=2, **GQA),
    case("GroupQueryAttention",
         [f32(2, 1, 128), None, None, f32(2, 2, 20, 16), f32(2, 2, 20, 16), i32([5, 5]), i32(6)],
         6 * PER_KEY // 3, 3, **GQA),
    case("RotaryEmbedding", [X, np.zeros(1, np.int64), f32(9, 8), f32(9, 8)], 0),
    case("MoE", [X, f32(6, 4), f32(4, 64, 64), None, f32(4, 64, 32)], 6 * 2 * 3 * 64 * 32,
         k=2, activation_type="swiglu", swiglu_fusion=1),
    case("QMoE", [X, f32(6, 4), u8(4, 64, 32), f32(4, 64), None, u8(4, 64, 16), f32(4, 64)],
         6 * 2 * 3 * 64 * 32, k=2, activation_type="swiglu", swiglu_fusion=1, expert_weight_bits=4),
    case("MatMulNBits", [X, u8(10, 2, 16), f32(10, 2)], 6 * 64 * 10,
         K=64, N=10, bits=4, block_size=32),
    case("MatMulBnb4", [X, u8(320), f32(20)], 6 * 64 * 10, K=64, N=10, block_size=32, quant_type=1),
    case("GatherBlockQuantized", [u8(10, 16), i32([[1, 2, 3]]), f32(10, 2)], 0,
         bits=4, block_size=16),
    case("FusedMatMul", [X, f32(2, 3, 5)], 2 * 64 * 3 * 5, transA=1),
    case("FusedMatMul", [f32(3, 2, 4), f32(2, 5, 4)], 2 * 3 * 4 * 5, transBatchA=1, transB=1),
    case("FusedGemm", [f32(3, 4), f32(5, 4), f32(5)], 3 * 4 * 5, transB=1, activation="Tanh"),
    case("DynamicQuantizeMatMul", [X, u8(64, 5), SCALE], 6 * 64 * 5),
    case("MatMulIntegerToFloat", [u8(3, 4), u8(4, 5), SCALE, SCALE], 3 * 4 * 5),
    case("QGemm", [u8(3, 4), SCALE, ZERO, u8(4, 5), SCALE, ZERO], 3 * 4 * 5),
    case("QLinearConcat", [SCALE, ZERO, u8(2, 3), SCALE, ZERO, u8(2, 4), SCALE, ZERO], 0, axis=1),
    case("QLinearGlobalAveragePool", [u8(1, 5, 5, 3), SCALE, ZERO, SCALE, ZERO], 0,
         channels_last=1),
    case("NhwcMaxPool", [u8(1, 5, 5, 3)], 0, kernel_shape=[2, 2], strides=[2, 2]),
    case("SkipLayerNormalization", [X, X, f32(64), f32(64)], 0),
    case("EmbedLayerNormalization",
         [i32([[1, 2, 3]]), i32([[0, 0, 0]]), f32(9, 8), f32(4, 8), f32(2, 8), f32(8), f32(8)],
         0, 3),
    case("BiasGelu", [X, f32(64)], 0),
    case("GatedRMSNorm", [X, f32(16), X], 0),
    case("GatedAdd", [X, X, f32(2, 3, 1)], 0),
    case("LinearAttentionGate", [X, f32(64), f32(64), X], 0, 2),
    case("LinearAttention", [X, X, f32(2, 3, 32)], 0, 2, q_num_heads=4, kv_num_heads=4,
         update_rule="linear"),
    case("CausalConvWithState", [f32(2, 6, 5), f32(6, 1, 4)], 2 * 6 * 5 * 4, 2),
    case("ScaledSiLU", [X], 0),
]
PACKED = [u8(32, 2, 16), f32(32, 2), None]
# These have kernels only for GPUs. The last entry is the shape of the first output.
GPU_ONLY = [
    (case("MatMulNBitsQkv", [X, X, f32(64), u8(64, 2, 16), f32(64, 2), None, *PACKED, *PACKED],
          6 * 64 * 128, 4, K=64, Nq=64, Nkv=32), [2, 3, 64]),
    (case("MatMulNBitsMlp", [X, None, None, *PACKED, *PACKED], 6 * 64 * 64, K=64, N=32),
     [2, 3, 32]),
    (case("MatMulBlockQuantizedFp4Weight", [X, u8(10, 32), u8(10, 4), SCALE], 6 * 64 * 10),
     [2, 3, 10]),
    (case("SparseAttention", [X, X, X, PAST, PAST, i32([[0]]), i32([[0]]), i32(4), i32([4, 4])],
          4 * PER_KEY, 3, num_heads=4, kv_num_heads=4), [2, 3, 64]),
    (case("PagedAttention",
          [f32(6, 128), None, None, f32(9, 8, 2, 16), f32(9, 8, 2, 16), i32([0, 3, 6]),
           i32([0, 0]), i32([[0, 1], [2, 3]])], 16 * PER_KEY, **GQA), [6, 64]),
]
# fmt: on


@pytest.mark.parametrize(("op", "operands", "macs", "outputs", "attributes"), RUNNABLE)
def test_a_contrib_op_agrees_with_a_run(op, operands, macs, outputs, attributes, tmp_path):
    path = lone_node(op, operands, outputs, attributes, tmp_path / "node.onnx")
    result = analysis_checked_by_a_run(path, {"in0": operands[0]})
    assert result.totals.matmul_flops == 2 * macs


@pytest.mark.parametrize(("node", "shape"), GPU_ONLY, ids=[node.id for node, _ in GPU_ONLY])
def test_a_gpu_op_agrees_with_a_hand_count(node, shape, tmp_path):
    op, operands, macs, outputs, attributes = node.values
    path = lone_node(op, operands, outputs, attributes, tmp_path / "node.onnx")
    result = ridgeline.analyze(path, tensors=True)
    assert (result.tensors["out0"], result.totals.matmul_flops) == (shape, 2 * macs)


IMAGE = {"x": f32(1, 8, 10, 10)}
CLASSIFIER_MACS = 16 * 8 * 8 * 8 * 9 + 16 * 8 * 8 * 16 + 16 * 10


@pytest.fixture
def classifier(tmp_path):
    graph = onnx.parser.parse_graph("""classifier () => () {
        a = Conv(x, w1)
        b = Relu(a)
        c = Conv(b, w2)
        d = Add(b, c)
        e = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(d)
        f = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(e, , by)
        g = GlobalAveragePool(f)
        h = Flatten(g)
        y = MatMul(h, w3)
    }""")
    weights = {"w1": f32(16, 8, 3, 3), "w2": f32(16, 16, 1, 1), "w3": f32(16, 10)}
    model = model_of(graph.node, IMAGE, {**weights, "by": np.float32([1, 1, 2, 2])})
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", 1, [1, 10]))
    onnx.save(model, tmp_path / "classifier.onnx")
    return tmp_path / "classifier.onnx"


class OneImage(quantization.CalibrationDataReader):
    def __init__(self):
        self.images = iter([IMAGE])

    def get_next(self):
        return next(self.images, None)


@pytest.mark.parametrize(
    "tool", ["ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL", "dynamic", "QDQ", "QOperator"]
)
def test_optimising_and_quantising_keep_the_products(classifier, tool):
    path = classifier.with_name("rewritten.onnx")
    unsigned = {"weight_type": quantization.QuantType.QUInt8}
    if tool.startswith("ORT"):
        session_of(onnx.load(classifier), getattr(ort.GraphOptimizationLevel, tool), path)
    elif tool == "dynamic":
        quantization.quantize_dynamic(classifier, path, **unsigned)
    else:
        unsigned["activation_type"] = quantization.QuantType.QUInt8
        form = quantization.QuantFormat[tool]
        quantization.quantize_static(classifier, path, OneImage(), form, **unsigned)
    assert analysis_checked_by_a_run(path, IMAGE).totals.matmul_flops == 2 * CLASSIFIER_MACS


def test_python_takes_the_options_for_onnx(command, tmp_path):
    path = tmp_path / "sum.onnx"
    text = """<ir_version: 10, opset_import: ["": 21]>
        sum (float[n, k] a, float[m] b) => (c) { c = Add(a, b) }"""
    onnx.save(onnx.parser.parse_model(text), path)
    result = ridgeline.analyze(
        path, shapes={"a": (2, "1k")}, dims={"m": 1}, nodes=True, tensors=True
    )
    flags = ["--shape", "a:2,1k", "--dim", "m=1", "--nodes", "--tensors", "--format", "json"]
    assert result.render("json") == command("analyze", path, *flags).stdout
    assert result.tensors == {"a": [2, 1024], "b": [1], "c": [2, 1024]}
    assert (result.layers[0].nodes, result.layers[0].bounded, result.coverage) == (["c"], False, 1)
    for options in [{"shapes": {"a": 2}}, {"shapes": [2, 3]}, {"dims": {"m": -1}}]:
        with pytest.raises(ridgeline.Error):
            ridgeline.analyze(path, **options)

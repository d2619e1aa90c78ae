import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser


@pytest.fixture(scope="session")
def cnn(tmp_path_factory):
    """A residual block, shape arithmetic across layers, and a head. Its batch is dynamic."""
    model = parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        cnn (float[batch, 3, 16, 16] image) => (float[batch, 10] scores) {
            c0 = Conv<pads = [1, 1, 1, 1]>(image, w0)
            r0 = Relu(c0)
            size = Shape<end = 2>(r0)
            c1 = Conv<pads = [1, 1, 1, 1]>(r0, w1)
            r1 = Relu(c1)
            c2 = Conv<pads = [1, 1, 1, 1]>(r1, w2)
            sum = Add(c2, r0)
            pool = GlobalAveragePool(sum)
            flat = Reshape(pool, size)
            scores = MatMul(flat, w3)
        }""")
    random = np.random.default_rng(0)
    for i, shape in enumerate([(16, 3, 3, 3), (16, 16, 3, 3), (16, 16, 3, 3), (16, 10)]):
        values = random.normal(0, 0.1, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, f"w{i}"))
    path = tmp_path_factory.mktemp("cnn") / "cnn.onnx"
    onnx.save(model, path)
    return path

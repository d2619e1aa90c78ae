"""Measures `ridgeline analyze` on transformers of 1,000 to 100,000 nodes.

Needs onnx and GNU time.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import onnx
from process_cpu import ROOT, cpu_ms, peak_mib

# Twenty nodes. "@" is this layer's number, and "in" is the last layer's "out".
LAYER = """
    n@ = LayerNormalization(in, scale@)
    q@ = MatMul(n@, wq@)
    k@ = MatMul(n@, wk@)
    v@ = MatMul(n@, wv@)
    qs@ = Reshape(q@, heads)
    ks@ = Reshape(k@, heads)
    vs@ = Reshape(v@, heads)
    qt@ = Transpose<perm = [0, 2, 1, 3]>(qs@)
    kt@ = Transpose<perm = [0, 2, 3, 1]>(ks@)
    vt@ = Transpose<perm = [0, 2, 1, 3]>(vs@)
    s@ = MatMul(qt@, kt@)
    p@ = Softmax(s@)
    c@ = MatMul(p@, vt@)
    ct@ = Transpose<perm = [0, 2, 1, 3]>(c@)
    shape@ = Shape(n@)
    cs@ = Reshape(ct@, shape@)
    o@ = MatMul(cs@, wo@)
    e@ = Sigmoid(o@)
    a@ = Mul(o@, e@)
    out@ = Add(in, a@)
"""


def transformer(layers: int) -> onnx.ModelProto:
    body = "".join(
        LAYER.replace("(in,", f"(out{i - 1},").replace("@", str(i)) for i in range(1, layers + 1)
    )
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21]>
        stack (float[1, 16, 64] out0) => (float[1, 16, 64] out{layers})
        <int64[4] heads = {{1, 16, 4, 16}}> {{ {body} }}""")
    for i in range(1, layers + 1):
        for name in ["scale", "wq", "wk", "wv", "wo"]:
            dims = [64] if name == "scale" else [64, 64]
            weight = model.graph.initializer.add(name=f"{name}{i}", dims=dims, data_type=1)
            weight.data_location = onnx.TensorProto.EXTERNAL
            weight.external_data.add(key="location", value="absent.bin")
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", nargs="?", default=str(ROOT / "build/bin/ridgeline"))
    parser.add_argument("--runs", type=int, default=9)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "stack.onnx"
        command = [options.program, "analyze", str(path)]
        for nodes in [1_000, 10_000, 100_000]:
            path.write_bytes(transformer(nodes // 20).SerializeToString())
            time = statistics.median(cpu_ms(command) for _ in range(options.runs))
            each = 1000 * time / nodes
            print(
                f"{nodes:7} nodes {time:7.1f} ms {each:5.1f} us each {peak_mib(command):6.1f} MiB"
            )


if __name__ == "__main__":
    main()

"""Measures `ridgeline analyze` beside onnx-tool, on ResNet-50 and BERT-base with their weights.

Needs GNU time, torch, torchvision, transformers, onnx and onnx-tool. The weights are random.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from process_cpu import ROOT, cpu_ms, peak_mib

# Its own clock leaves out starting Python and importing, which is to its advantage.
PEER = """
import sys, time, numpy, onnx_tool
start = time.process_time()
graph = onnx_tool.Model(sys.argv[1]).graph
shapes = {name: graph.tensormap[name].get_shape() for name in graph.input}
inputs = {name: numpy.ones(shape, graph.tensormap[name].dtype) for name, shape in shapes.items()}
graph.shape_infer(inputs)
graph.profile()
print(1000 * (time.process_time() - start))
"""


def export(name: str, path: Path) -> None:
    import torch
    import torchvision
    import transformers

    if name == "resnet50":
        model, inputs = torchvision.models.resnet50(), (torch.zeros(1, 3, 224, 224),)
    else:
        model = transformers.BertModel(transformers.BertConfig(attn_implementation="eager"))
        inputs = (torch.ones(1, 128, dtype=torch.long),)
    with torch.no_grad():
        for weight in model.parameters():
            weight.normal_(std=0.02)  # The exporter would merge equal ones.

    class FirstOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return self.model(x)[0]

    torch.onnx.export(FirstOutput().eval(), inputs, path, dynamo=False, opset_version=17)


def compare(program: str, path: Path, runs: int) -> None:
    ours = [program, "analyze", str(path)]
    theirs = [sys.executable, "-c", PEER, str(path)]
    nodes = json.loads(subprocess.check_output([*ours, "--nodes", "--format", "json"]))["layers"]
    our_ms = statistics.median(cpu_ms(ours) for _ in range(runs))
    their_ms = statistics.median(cpu_ms(theirs) for _ in range(3))
    inner_ms = statistics.median(
        float(subprocess.check_output(theirs).split()[-1]) for _ in range(3)
    )
    print(f"{path.stem}: {path.stat().st_size / 2**20:.0f} MiB, {len(nodes)} nodes")
    print(f"  ridgeline  {our_ms:7.1f} ms  {peak_mib(ours):6.1f} MiB")
    print(f"  onnx-tool  {their_ms:7.1f} ms  {peak_mib(theirs):6.1f} MiB  {their_ms / our_ms:.0f}x")
    print(f"    after its imports  {inner_ms:.1f} ms  {inner_ms / our_ms:.0f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", nargs="?", default=str(ROOT / "build/bin/ridgeline"))
    parser.add_argument("--models", type=Path, default=ROOT / "build/models")
    parser.add_argument("--runs", type=int, default=100)
    options = parser.parse_args()

    options.models.mkdir(parents=True, exist_ok=True)
    for name in ["resnet50", "bert-base"]:
        path = options.models / f"{name}.onnx"
        if not path.exists():
            export(name, path)
        compare(options.program, path, options.runs)


if __name__ == "__main__":
    main()

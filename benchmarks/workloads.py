"""Exports the models of workload_models.py with every name stripped, and scores `inspect` on them.

Usage: python benchmarks/workloads.py [--bin build/bin/ridgeline] [--keep FOLDER]
Needs torch, torchvision, timm, transformers and onnx.
"""

import argparse
import collections
import json
import subprocess
import tempfile
import warnings
from pathlib import Path

import onnx
import torch
from workload_models import all_models

CLASSES = ("llm", "vision", "recsys", "multimodal", "unknown")


def strip_names(graph):
    names = collections.defaultdict(lambda: f"t{len(names)}", {"": ""})
    for value in (*graph.input, *graph.initializer, *graph.output):
        value.name = names[value.name]
    for number, node in enumerate(graph.node):
        node.name = f"n{number}"
        if any(attribute.HasField("g") for attribute in node.attribute):
            raise ValueError("bodies refer to outer names, which would have to follow")
        node.input[:] = [names[name] for name in node.input]
        node.output[:] = [names[name] for name in node.output]
    del graph.value_info[:]


def export(make, path):
    """Writes the model, and beside it what `inspect` should say."""
    case = make()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(case.model.eval(), case.inputs, path, dynamo=False, opset_version=17)
    model = onnx.load(path)
    strip_names(model.graph)
    onnx.save(model, path)
    path.with_suffix(".json").write_text(json.dumps([case.workload, case.phase, case.attention]))


def inspect(program, path):
    done = subprocess.run(
        [program, "inspect", path, "--format", "json"], capture_output=True, check=True
    )
    result = json.loads(done.stdout)
    attention = sum(p["count"] for p in result["patterns"] if p["name"] == "attention")
    return [result["workload"], result["phase"], attention]


def score(program, folder):
    matrix, right, total = collections.Counter(), 0, 0
    for name, make in all_models():
        path = folder / f"{name}.onnx"
        if not path.with_suffix(".json").exists():
            export(make, path)
        wanted, got = json.loads(path.with_suffix(".json").read_text()), inspect(program, path)
        matrix[wanted[0], got[0]] += 1
        right += got == wanted
        total += 1
        if got != wanted:
            print(f"{name}: workload, phase and attention blocks are {got}, not {wanted}")
    print(f"{right} of {total} right\n\n| Label \\ result | {' | '.join(CLASSES)} |")
    print("|---|" + "--:|" * len(CLASSES))
    for label in CLASSES:
        print(f"| {label} | {' | '.join(str(matrix[label, got]) for got in CLASSES)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", default="build/bin/ridgeline")
    parser.add_argument("--keep", type=Path, help="keep the exports here, and reuse them")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.mha.set_fastpath_enabled(False)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        score(options.bin, folder)


if __name__ == "__main__":
    main()

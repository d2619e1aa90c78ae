"""How fast the pages are in Chromium: the browser build's answers, and large graphs.

Run scripts/browser first. Usage: pages.py
"""

import gzip
import random
import shlex
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import onnx
from onnx import TensorProto, helper
from playwright.sync_api import Browser, sync_playwright

import ridgeline

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "build/browser/ridgeline.html"
NODES = 5000

# From a slider's move until the answer is in the page and laid out.
MOVE = """([name, step]) => new Promise(resolve => {
  const start = performance.now();
  new MutationObserver((changes, observer) => {
    observer.disconnect();
    document.body.getBoundingClientRect();
    resolve(performance.now() - start);
  }).observe(document.querySelector("#result"), {childList: true});
  const {slider} = document.querySelector(`[name=${name}]`);
  slider.value = step;
  slider.dispatchEvent(new Event("input", {bubbles: true}));
})"""
# The baseline for a graph: dagre alone, on so many of its first boxes at once.
ALL_AT_ONCE = """count => {
  const {boxes} = JSON.parse(document.querySelector(".graph script").textContent);
  const graph = new dagre.graphlib.Graph().setGraph({});
  boxes.slice(0, count).forEach((box, i) => {
    graph.setNode(i, {width: 80, height: 38});
    for (const from of box.from) graph.setEdge(from, i, {});
  });
  const start = performance.now();
  dagre.layout(graph);
  return performance.now() - start;
}"""
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def native_ms(line: str) -> float:
    words = [str(ROOT / "build/bin/ridgeline"), *shlex.split(line)[1:], "--format=html"]
    start = time.perf_counter()
    subprocess.run(words, cwd=ROOT, capture_output=True)
    return 1e3 * (time.perf_counter() - start)


def answers(browser: Browser) -> None:
    print(f"The page: {len(gzip.compress(PAGE.read_bytes())):,} bytes with gzip")
    print("question  model             start ms  median ms  worst ms  the program, median ms")
    for ask, slider in (("analyze", "context"), ("size", "rate"), ("simulate", "rate")):
        for model in ("llama-3.1-8b", "deepseek-v3"):
            page = browser.new_page()
            page.goto(f"{PAGE.as_uri()}#ask={ask}&model=examples/{model}.json&device=b200")
            page.wait_for_selector("#result[aria-busy=false]")
            started = page.evaluate("performance.now()")
            times, natives = [], []
            for step in [*range(10), *range(10)]:
                times.append(page.evaluate(MOVE, [slider, step]))
                natives.append(native_ms(page.locator("#command").inner_text()))
            print(
                f"{ask:<9} {model:<17} {started:8.0f} {statistics.median(times):10.1f} "
                f"{max(times):9.1f} {statistics.median(natives):23.1f}"
            )
            page.close()


def graph_of(other_operand: Callable[[int], int], op: Callable[[int], str]) -> onnx.ModelProto:
    """Node i reads the tensor before it and another."""
    nodes = [
        helper.make_node(op(i), [f"t{i}", f"t{max(other_operand(i), 0)}"], [f"t{i + 1}"], f"n{i}")
        for i in range(NODES)
    ]
    ends = [helper.make_tensor_value_info(f"t{i}", TensorProto.FLOAT, [8]) for i in (0, NODES)]
    return helper.make_model(helper.make_graph(nodes, "g", ends[:1], ends[1:]))


def graphs(browser: Browser, folder: Path) -> None:
    draw = random.Random(0)
    ops = ["Add", "Sub", "Max", "Min"]
    kinds = {
        "blocks that repeat": graph_of(lambda i: i - i % 4, lambda i: ops[i % 4]),
        "no repeats, short skips": graph_of(lambda i: i - i % 4, lambda _: draw.choice(ops)),
        "no repeats, skips anywhere": graph_of(
            lambda i: draw.randint(0, i), lambda _: draw.choice(ops)
        ),
    }
    print(f"\n{f'{NODES} nodes':<27} write ms  open ms  find ms  boxes drawn")
    for name, model in kinds.items():
        onnx.save(model, folder / "model.onnx")
        start = time.perf_counter()
        ridgeline.inspect(folder / "model.onnx", device="h100").save(folder / "graph.html")
        written = 1e3 * (time.perf_counter() - start)
        page = browser.new_page()
        page.goto((folder / "graph.html").as_uri())
        opened = page.evaluate(f"{PAINTED}.then(() => performance.now())")
        boxes = page.locator(".box").count()
        page.get_by_role("searchbox").fill("n3210")
        start = time.perf_counter()
        page.get_by_role("searchbox").press("Enter")
        page.evaluate(PAINTED)
        found = 1e3 * (time.perf_counter() - start)
        print(f"{name:<27} {written:8.0f} {opened:8.0f} {found:8.0f} {boxes:12}")
        if "short" in name:
            print(f"  dagre on its first 1000 at once: {page.evaluate(ALL_AT_ONCE, 1000):.0f} ms")
        page.close()


def main() -> None:
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        answers(browser)
        graphs(browser, Path(folder))


if __name__ == "__main__":
    main()

"""The page that scripts/browser builds, against the command that it shows."""

import json
import shlex
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser
from playwright.sync_api import expect

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "tests/python"))
from checkpoint_files import ggml_bytes, gguf, llama_gguf_tensors, llama_metadata  # noqa: E402

PAGE = (ROOT / "build/browser/ridgeline.html").as_uri()
HOSTILE = "<img src=x onerror=console.error(1)>"
# What a reader sees of a result, but for the graph, whose data stands for it.
TEXTS = """root => [...root.querySelectorAll("h1,h2,p,td,pre,figure title,.graph script")]
  .filter(each => !each.closest("aside,.command")).map(each => each.textContent)"""
COUNT_READS = """() => {
  const read = FileReaderSync.prototype.readAsArrayBuffer;
  self.bytesRead = 0;
  FileReaderSync.prototype.readAsArrayBuffer = function (blob) {
    self.bytesRead += blob.size;
    return read.call(this, blob);
  };
}"""


def settled(page):
    page.wait_for_selector("#result[aria-busy=false]")
    return page.locator("#command").text_content()


def drop(page, *paths):
    page.locator("[type=file]").set_input_files(paths)
    expect(page.locator("#command")).to_contain_text(paths[0].name)


@pytest.fixture
def start(visit):
    def start(question=""):
        page = visit(f"{PAGE}#{question}")
        settled(page)
        return page

    return start


@pytest.fixture
def agrees(command, monkeypatch):
    """Runs the page's command in a folder, and compares all that the two show."""

    def agrees(page, folder=ROOT):
        monkeypatch.chdir(folder)
        ran = command(*shlex.split(settled(page))[1:], "--format=html")
        assert ran.returncode in (0, 3), ran.stderr
        parsed = "text => (" + TEXTS + ")(new DOMParser().parseFromString(text, 'text/html'))"
        expected = page.evaluate(parsed, ran.stdout)
        assert len(expected) > 20
        assert page.locator("#result").evaluate(TEXTS) == expected

    return agrees


@pytest.mark.parametrize("ask", ["analyze", "local", "size", "simulate", "inspect"])
def test_every_example_gets_the_commands_answer(ask, start, agrees):
    page = start(f"ask={ask}&device=b200&tpot=40&price=5&rate=2")
    for model in page.locator("[name=model] option").all_text_contents():
        page.locator("[name=model]").select_option(label=model)
        assert f"examples/{model}.json" in settled(page)
        agrees(page)


def test_a_family_with_code_of_its_own_is_in_the_build(start, agrees, tmp_path):
    config = {"model_type": "t5", "d_model": 64, "d_kv": 16, "d_ff": 128, "num_heads": 4}
    (tmp_path / "t5.json").write_text(json.dumps(config | {"num_layers": 2, "vocab_size": 999}))
    page = start("context=16")
    drop(page, tmp_path / "t5.json")
    agrees(page, tmp_path)


def test_the_step_follows_the_kind_of_model(start, agrees):
    page = start()
    trace = ROOT / "tests/trace/tiny_llama.trace.json"
    drop(page, trace)
    assert "--cached-tokens" not in settled(page)
    agrees(page, trace.parent)
    page.locator("[name=model]").select_option(label="qwen3-32b")
    assert settled(page).endswith("--cached-tokens 2k --batch-size 1")


def test_the_sliders_ask_and_the_address_holds_the_question(start, visit, agrees):
    page = start()
    for name, step in (("Context, in tokens", "6"), ("Users at a time", "4")):
        page.get_by_role("slider", name=name).fill(step)
    assert settled(page).endswith("--cached-tokens 8k --batch-size 16")
    agrees(page)
    page.locator("[name=ask]").select_option("simulate")
    for _ in range(3):  # Quicker than they are answered.
        page.get_by_role("slider", name="Requests a second").press("ArrowLeft")
    line = settled(page)
    assert line.endswith("--prompt-tokens 8k --output-tokens 256 --requests-per-second 1")
    agrees(page)
    page.wait_for_url(lambda url: "rate=1&" in url + "&")
    assert settled(visit(page.url)) == line


def test_a_config_is_shared_with_its_address_and_its_name_stays_text(
    start, visit, agrees, examples, tmp_path
):
    config = json.loads((examples / "qwen3-32b.json").read_text()) | {"num_hidden_layers": 7}
    (path := tmp_path / f"{HOSTILE}.json").write_text(json.dumps(config), encoding="utf-16")
    page = start()
    drop(page, path)
    agrees(page, tmp_path)
    assert page.locator("#result h1").text_content().startswith(HOSTILE)
    page.wait_for_url(lambda url: "config=" in url)
    agrees(visit(page.url), tmp_path)


def test_of_40_gb_of_gguf_only_the_header_is_read(start, agrees, tmp_path):
    tensors = llama_gguf_tensors()
    width = tensors["token_embd.weight"][1][1]
    for name in ("token_embd.weight", "output.weight"):
        tensors[name] = ("F32", (5_000_000_000 // width, width))
    header = gguf(llama_metadata(), tensors, whole=False)
    with (path := tmp_path / "large.gguf").open("wb") as file:
        file.write(header)
        file.truncate(len(header) + ggml_bytes(tensors) + 32 * len(tensors))  # It takes no room.
    assert path.stat().st_size > 40e9
    page = start("device=b200")
    drop(page, path)
    agrees(page, tmp_path)
    assert "ends before" not in page.locator("#result").text_content()


@pytest.mark.parametrize("external", [False, True])
def test_an_onnx_file_is_read_without_its_weights(external, start, agrees, tmp_path):
    """A large mask is told by its values, and a shape by those of a small tensor."""
    model = parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        net (float[1, 1, 1024, 2048] x) => (float[1024, 2048] y) {
            q = MatMul(x, w)
            k = Transpose<perm = [0, 1, 3, 2]>(q)
            scores = MatMul(q, k)
            masked = Add(scores, mask)
            shares = Softmax(masked)
            mixed = MatMul(shares, q)
            y = Reshape(mixed, size)
        }""")
    model.graph.node[0].name = HOSTILE
    values = {
        "w": np.random.default_rng(0).random((2048, 2048), np.float32),
        "mask": np.triu(np.full((1024, 1024), -np.inf, np.float32), 1),
        "size": np.array([1024, 2048]),
    }
    model.graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in values.items())
    path = tmp_path / "net.onnx"
    onnx.save(model, path, save_as_external_data=external, location="net.data", size_threshold=0)
    page = start("ask=inspect")
    # The count has to start in the worker that the drop makes, before that reads anything.
    page.evaluate(
        "count => core.address = URL.createObjectURL(new Blob([`(${count})();`, parts.worker]))",
        COUNT_READS,
    )
    drop(page, path, *([tmp_path / "net.data"] if external else []))
    agrees(page, tmp_path)
    assert ("causal" in page.locator("#result").text_content()) != external
    assert 0 < page.workers[-1].evaluate("bytesRead") < values["mask"].nbytes + 500_000


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("cut.gguf", gguf(llama_metadata(), llama_gguf_tensors(), whole=False)[:99], "cut off"),
        ("cut.onnx", b"\x08\x08\x3a\xff\xff\xff\x7f", "cut off"),
        ("notes.txt", HOSTILE.encode(), "notes.txt"),
        ("empty.json", b"", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_the_commands_error(
    name, content, cause, start, command, tmp_path, monkeypatch
):
    (tmp_path / name).write_bytes(content)
    page = start()
    drop(page, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    ran = command(*shlex.split(settled(page))[1:])
    assert cause in ran.stderr
    assert page.locator(".error p").all_text_contents() == [
        line.strip() for line in ran.stderr.splitlines()
    ]


@pytest.mark.parametrize(
    ("question", "said"),
    [
        ("model=theirs.gguf", "drop that file in"),
        (f"device={HOSTILE}", HOSTILE),
        ("more=-o+x.json", "writes a file"),
        ("context=many", "not a count"),
    ],
)
def test_an_odd_address_is_answered_in_words(question, said, start):
    assert said in start(question).locator(".error").text_content()


def test_it_fits_a_phone(start):
    page = start("ask=size")
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375

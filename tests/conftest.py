import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Before any test imports ONNX Runtime.


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """Keeps a calibration out of the user's cache, and theirs out of the test."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def examples():
    return Path(__file__).parents[1] / "examples"


@pytest.fixture(scope="session")
def command():
    """Runs the `ridgeline` command that pip installed."""

    def run(*arguments):
        program = Path(sys.executable).with_name("ridgeline")
        return subprocess.run([program, *map(str, arguments)], capture_output=True, text=True)

    return run


@pytest.fixture
def tiny():
    return {
        "model_type": "llama",
        "vocab_size": 100,
        "hidden_size": 8,
        "intermediate_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
    }


@pytest.fixture(scope="module")
def chromium():
    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        # No name resolves, so the browser's own services reach nothing either.
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def visit(chromium):
    """Opens an address. The test fails if the page logs anything or asks for another."""
    context = chromium.new_context(viewport={"width": 1200, "height": 900})
    opened, requested, logged = set(), set(), []
    context.on("request", lambda request: requested.add(request.url))
    context.on("console", lambda message: logged.append(message.text))
    context.on("weberror", lambda problem: logged.append(problem.error))

    def visit(address):
        opened.add(address.partition("#")[0])
        page = context.new_page()
        page.goto(address)
        return page

    yield visit
    images = [page.locator("img").count() for page in context.pages]
    context.close()
    assert logged == []
    assert not any(images)
    assert {url for url in requested if not url.startswith("blob:")} == opened

"""Ridgeline and huggingface_hub each read the cache that the other wrote."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import ridgeline

DOWNLOAD = "import huggingface_hub as hub; print(hub.hf_hub_download('org/tiny', 'config.json'))"


@pytest.fixture(autouse=True)
def hub(tiny, tmp_path, monkeypatch):
    content = json.dumps(tiny).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            found = self.path.endswith("/config.json")
            self.send_response(200 if found else 404)
            self.send_header("X-Repo-Commit", "c" * 40)
            self.send_header(*(("ETag", '"e1"') if found else ("X-Error-Code", "EntryNotFound")))
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content)

        do_HEAD = do_GET

    for name in ["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HF_TOKEN_PATH"]:
        monkeypatch.delenv(name, raising=False)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        monkeypatch.setenv("HF_HUB_OFFLINE", "0")
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("no_proxy", "*")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield
        server.shutdown()


def their_download():
    return subprocess.check_output([sys.executable, "-c", DOWNLOAD], text=True).strip()


def test_they_read_our_cache(tiny, monkeypatch):
    ridgeline.analyze("org/tiny")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with open(their_download()) as file:
        assert json.load(file) == tiny


def test_we_read_their_cache(tiny, monkeypatch):
    their_download()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert ridgeline.analyze("org/tiny").totals == ridgeline.analyze(tiny).totals

"""Packs the WebAssembly build, the page's scripts and the examples into one HTML file.

Usage: pack_browser.py BUILD_FOLDER DAGRE_SCRIPT
"""

import base64
import gzip
import json
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = (
    "llama-3.1-8b",
    "qwen3-32b",
    "llama-3.1-70b",
    "mixtral-8x7b",
    "llama-4-maverick",
    "deepseek-v3",
)
SCRIPTS = "graph_layout graph page browser/core browser/question browser/app"


def joined(*paths: Path) -> str:
    text = "\n".join(path.read_text(encoding="utf-8") for path in paths)
    return re.sub(r"//# sourceMappingURL=.*", "", text)


def page(build: Path, dagre: Path) -> str:
    web = ROOT / "web"
    program = gzip.compress((build / "bin/ridgeline.wasm").read_bytes(), mtime=0)
    examples = [f"examples/{name}.json" for name in EXAMPLES]
    parts = {
        "program": base64.b64encode(program).decode(),
        "worker": joined(build / "bin/ridgeline.js", web / "browser/worker.js"),
        "examples": {name: joined(ROOT / name) for name in examples},
    }
    scripts = [web / f"{name}.js" for name in SCRIPTS.split()]
    slots = {
        "style": joined(web / "page.css", web / "browser/browser.css"),
        "parts": json.dumps(parts).replace("<", "\\u003c"),
        "script": joined(web / "dagre-notice.txt", dagre, *scripts),
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda slot: slots[slot[1]], joined(web / "browser/index.html"))


def main() -> None:
    build = Path(sys.argv[1])
    scratch = build / "ridgeline.html.part"
    scratch.write_text(page(build, Path(sys.argv[2])), encoding="utf-8")
    scratch.replace(build / "ridgeline.html")


if __name__ == "__main__":
    main()

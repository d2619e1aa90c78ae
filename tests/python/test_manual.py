"""The manual's examples, shell completion, and the pages in a browser."""

import json
import re
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = str(Path(sysconfig.get_path("scripts")) / "ridgeline")
HOSTILE = "<img src=x onerror=console.error(1)>"


def examples():
    """Those whose inputs are all in the repository."""
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL):
            for line in block.replace("\\\n", " ").splitlines():
                if line.startswith("ridgeline ") and "examples/" in line:
                    yield shlex.split(line, comments=True)[1:]


def output(*words, **options):
    return subprocess.run(words, check=True, capture_output=True, text=True, **options).stdout


@pytest.mark.parametrize("words", list(examples()), ids=lambda words: words[0])
def test_an_example_runs(words, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    assert output(PROGRAM, *words, cwd=tmp_path) or (tmp_path / words[-1]).read_text()


def test_a_config_comes_on_standard_input():
    config = (ROOT / "examples/llama-3.1-8b.json").read_text()
    assert "8,030,261,248" in output(PROGRAM, "analyze", "-", input=config)


@pytest.mark.parametrize(
    ("line", "expected"),
    [("siz", "size"), ("size --max-tp", "--max-tpot-ms"), ("plan --platform agx-o", "agx-orin")],
)
def test_bash_completes(line, expected):
    ask = f"COMP_WORDS=(ridgeline {line}); COMP_CWORD={len(line.split())}; _ridgeline"
    script = output(PROGRAM, "completion", "bash") + ask + '; echo "${COMPREPLY[@]}"'
    assert output("bash", "-c", script).split() == [expected]


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_a_page_sorts_and_keeps_names_as_text(tmp_path):
    costs = json.loads((ROOT / "examples/costs.json").read_text().replace("dla", HOSTILE))
    (tmp_path / "costs.json").write_text(json.dumps(costs))
    page = output(
        PROGRAM, "plan", "--costs", tmp_path / "costs.json", "--energy-ratio=.85", "--format=html"
    )
    click = "[...document.querySelectorAll('th')].find(th => th.textContent == 'Time').click()"
    (tmp_path / "page.html").write_text(f"{page}<script>{click}</script>")
    flags = [
        "--headless",
        "--no-sandbox",
        "--enable-logging=stderr",
        "--disable-background-networking",
    ]
    shown = subprocess.run(
        ["chromium", *flags, f"--user-data-dir={tmp_path}", "--dump-dom", tmp_path / "page.html"],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert "CONSOLE" not in shown.stderr
    assert "<img" not in shown.stdout
    assert shown.stdout.count("<svg") == 2
    times = re.findall(r'<td class="n">([\d.]+ [mu]s)</td>', shown.stdout)
    assert times[:6] == ["3.00 ms", "2.50 ms", "1.00 ms", "300 us", "200 us", "7.00 ms"]

"""The manual's examples, help and shell completion."""

import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import onnx
import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = str(Path(sysconfig.get_path("scripts")) / "ridgeline")
HUB_IDS = r" (openai-community|Xenova|Qwen)/"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
GUIDES = sorted((ROOT / "docs/guides").glob("*.md"))


def blocks(language):
    for page in PAGES:
        for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL):
            yield page.stem, block


def commands_by_page():
    """Less those that need the Hub. Each is a line, with its comment."""
    pages = {}
    for page, block in blocks("sh"):
        for line in block.replace("\\\n", " ").splitlines():
            if line.startswith("ridgeline ") and not re.search(HUB_IDS, line):
                pages.setdefault(page, []).append(line)
    return pages


def excerpts():
    """By command, what the README and the guides show of its output for a file of examples/."""
    shown = {}
    for page in [ROOT / "README.md", *GUIDES]:
        text = page.read_text().replace("\\\n", " ")
        for line, excerpt in re.findall(r"(.* examples/.*)\n```\n\n```text\n([^`]*)```", text):
            shown[page.stem, line] = excerpt
    return shown


def is_excerpt(excerpt, printed):
    """`...` stands for any lines."""
    parts = excerpt.replace("\\\n", " ").split("...\n")
    pattern = r"(?:.*\n)*".join(map(re.escape, parts))
    return re.fullmatch(pattern, printed.replace("\\\n", " ")) is not None


@pytest.fixture
def workplace(tmp_path, cnn, own_cache):
    """A small CNN stands in for each ONNX file that the manual names."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    model = onnx.load(cnn)
    model.graph.input[0].name = model.graph.node[0].input[0] = "input"
    for side in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        side.dim_value = 224
    for name in ("model", "resnet18", "resnet50", "mobilenet", "detector", "depth", "quantised"):
        onnx.save(model, tmp_path / f"{name}.onnx")
    return tmp_path


def output(*words, **options):
    return subprocess.run(words, check=True, capture_output=True, text=True, **options).stdout


@pytest.mark.parametrize("page", commands_by_page())
def test_the_commands_of_a_page_run(page, workplace):
    shown = excerpts()
    for line in commands_by_page()[page]:
        words = shlex.split(line, comments=True)[1:]
        quick = ["--iterations=2"] if words[0] in ("profile", "run") else []
        if words[:3] == ["research", "axonn", "build"]:
            # Whether measured costs allow a saving depends on the machine, so ask for none.
            quick = ["--profile-iterations=2", "--energy-ratio=2"]
        ran = subprocess.run([PROGRAM, *words, *quick], cwd=workplace, capture_output=True)
        # By a board's estimates, the stand-in may be too small for any plan to save energy.
        statuses = (0, 3) if "agx-orin" in words else (3,) if "# Exits with 3" in line else (0,)
        assert ran.returncode in statuses, (words, ran.stderr)
        assert ran.stdout or (workplace / words[-1]).read_text()
        if (page, line) in shown:
            assert is_excerpt(shown[page, line], ran.stdout.decode()), ran.stdout.decode()
    if page in (guide.stem for guide in GUIDES):
        code = "\n".join(block for name, block in blocks("python") if name == page)
        output(sys.executable, "-c", code, cwd=workplace)


def test_the_output_that_is_shown_is_compared():
    assert len(excerpts()) >= 17
    assert all(line in commands_by_page()[page] for page, line in excerpts())
    assert is_excerpt("...\nb 2\n...\n", "a 1\nb 2\nc 3\n")
    assert not is_excerpt("...\nb 2\n...\n", "a 1\nb 2.5\nc 3\n")


@pytest.mark.parametrize(
    ("markup", "fault"),
    [
        ('<a href="b.html#there"></a><a href="https://example.org"></a>', ""),
        ('<a href="c.html"></a>', "a broken link to c.html"),
        ('<a href="b.html#here"></a>', "a broken link to b.html#here"),
        ('<link href="https://example.org/font.css">', "loads https://example.org/font.css"),
    ],
)
def test_the_site_is_checked(markup, fault, tmp_path):
    (tmp_path / "a.html").write_text(markup)
    (tmp_path / "b.html").write_text('<h2 id="there"></h2>')
    words = [sys.executable, ROOT / "scripts/manual.py", "check", tmp_path]
    checked = subprocess.run(words, capture_output=True, text=True)
    assert checked.returncode == bool(fault)
    assert fault in checked.stderr


def test_the_reference_has_every_option_and_result(tmp_path):
    output(sys.executable, ROOT / "scripts/manual.py", "gather", tmp_path)
    commands = (tmp_path / "reference/commands.md").read_text()
    sections = {section.splitlines()[0]: section for section in commands.split("\n## ")[1:]}
    assert {"compare", "research axonn solve", "research haxconn solve"} < sections.keys()
    for name, section in sections.items():
        usage = output(PROGRAM, *name.split(), "--help")
        flags = re.findall(r"^  (?:-\w,)?(--[\w-]+)", usage, re.MULTILINE)
        listed = re.findall(r"^\| `(?:-\w,)?(--[\w-]+)", section, re.MULTILINE)
        assert set(listed) == set(flags) - {"--help", "--version"}
        assert not re.search(r"^\| `--.*\|  \|.*\|$", section, re.MULTILINE), "help is missing"
    assert re.search(r"`--shape NAME\S*` \| The shape .* \| `shapes` \|", sections["plan"])
    assert "| `totals` | [Totals](#totals) |" in (tmp_path / "reference/results.md").read_text()


@pytest.mark.parametrize(("page", "printed"), [("python", "8,030,261,248"), ("load", "(1, ")])
def test_the_python_of_a_page_runs(page, printed, workplace):
    code = "\n".join(block for name, block in blocks("python") if name == page)
    assert printed in output(sys.executable, "-c", code, cwd=workplace)


def test_every_command_has_help_with_an_example():
    names = re.findall(r"^  (\w+)  ", output(PROGRAM, "--help"), re.MULTILINE)
    assert len(names) >= 13
    for words in [*([name] for name in names), ["research", "axonn", "solve"]]:
        assert (
            f"ridgeline {' '.join(words)}" in output(PROGRAM, *words, "--help").split("Example")[1]
        )


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)# ]*)#?([^) ]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else [""]
            slugs = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert anchor in slugs, (page.name, target, anchor)


def test_paths_may_have_spaces_and_accents(tmp_path):
    folder = tmp_path / "mes modèles 模型"
    folder.mkdir()
    shutil.copy(ROOT / "examples/llama-3.1-8b.json", folder / "config.json")
    output(PROGRAM, "analyze", folder, "-o", folder / "résumé 1.html")
    assert "mes modèles 模型" in (folder / "résumé 1.html").read_text()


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


@pytest.mark.skipif(not shutil.which("zsh"), reason="zsh is not installed")
def test_zsh_completes(tmp_path):
    (tmp_path / "script").write_text(output(PROGRAM, "completion", "zsh"))
    ask = """autoload -U compinit && compinit -u -D; source ./script
        print -r -- $_comps[ridgeline]
        emulate sh; COMP_WORDS=(ridgeline size --max-tp); COMP_CWORD=2; _ridgeline
        echo "${COMPREPLY[@]}" """
    handler, offered = output("zsh", "-fc", ask, cwd=tmp_path).splitlines()
    assert handler.endswith("-F _ridgeline")
    assert "--max-tpot-ms" in offered.split()

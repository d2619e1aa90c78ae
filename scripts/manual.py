"""The steps of scripts/docs before and after the site's generator.

Usage: manual.py gather FOLDER   Writes the pages, the files that they link to, and the reference.
       manual.py check SITE      Fails if a link is broken, or a page loads from another host.
"""

import html
import json
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from html.parser import HTMLParser
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from ridgeline import _core

Json = dict[str, Any]

ROOT = Path(__file__).resolve().parents[1]
LANGUAGES = {".cpp": "cpp", ".hpp": "cpp", ".json": "json", ".py": "python", ".txt": "cmake"}
FENCE_OR_LINK = re.compile(r"^```.*?^```|\]\((?!\w+:)([^)#\s]+)", re.DOTALL | re.MULTILINE)
# An option's help starts after 30 columns, on the next line if its name is long.
HELP_ROW = re.compile(r"^  (\S(?:.*\n {30}|.{0,27}))(.*)$", re.MULTILINE)

COMMANDS = """# Commands and options

Generated from the program's own declarations. In Python, a command with a result is a function of
the same name, and takes the keywords in the last column.
[Research modules](../docs/research-modules.md) add the commands at the end."""

RESULTS = """# Results

Generated from the library's own declarations. Each field is a key of the command's JSON, and an
attribute of its result in [Python](../docs/python.md)."""


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def table(head: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def prose(text: str) -> str:
    """Plain text as Markdown, in which only backticks keep their meaning."""
    parts = " ".join(text.split()).split("`")
    parts[::2] = [re.sub(r"[\\*_\[\]|]", r"\\\g<0>", html.escape(p, False)) for p in parts[::2]]
    return "`".join(parts)


def help_of(*command: str) -> str:
    words = [sys.executable, "-m", "ridgeline", *command, "--help"]
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


def command_section(name: str, described: Json | None) -> Iterator[str]:
    """The rows come from --help, since the description has only the options that Python takes."""
    body, _, example = help_of(*name.split()).partition("\nExample")
    summary, usage = body.splitlines()[:2]
    in_python = {option["flag"]: option for option in described["options"]} if described else {}
    rows = []
    for spelling, meaning in HELP_ROW.findall(body):
        flag = spelling.split()[0].split(",")[-1]
        option = in_python.pop(flag, None)
        keyword = f"`{option['keyword']}`" if option else ""
        if flag not in ("--help", "--version"):
            spelling, required, _ = spelling.strip().partition(" REQUIRED")
            rows.append([f"`{spelling}`" + " (required)" * bool(required), prose(meaning), keyword])
    rows += [["", prose(option["help"]), f"`{option['keyword']}`"] for option in in_python.values()]
    yield f"## {name}\n\n{prose(summary)}."
    if described:
        yield f"Its result is [{described['result']}](results.md#{described['result'].lower()})."
    examples = [line.removeprefix("  ") for line in example.splitlines()[1:]]
    yield "\n".join(["```sh", f"# {usage}", *examples, "```"])
    yield table(["Option", "Meaning", "In Python"], rows)


def commands_page(description: Json) -> str:
    described = {command["name"]: command for command in description["commands"]}
    names = re.findall(r"^  (\w+)  ", help_of(), re.MULTILINE)
    for module in sorted(path.name for path in (ROOT / "research").iterdir() if path.is_dir()):
        listed = help_of("research", module).partition("---\n")[2].partition("\n\n")[0]
        names += [f"research {module} {row.split()[0]}" for row in listed.splitlines()]
    parts = [part for name in names for part in command_section(name, described.get(name))]
    return "\n\n".join([COMMANDS, *parts]) + "\n"


def results_page(description: Json) -> str:
    classes = description["classes"]

    def row(key: str, field: Json) -> list[str]:
        kind = re.sub(
            r"\w+",
            lambda word: f"[{word[0]}](#{word[0].lower()})" if word[0] in classes else word[0],
            prose(field["type"]),
        )
        absent = " Not in every result." if field["conditional"] else ""
        return [f"`{key}`", kind, prose(field["doc"] + absent)]

    commands = {command["result"]: command["name"] for command in description["commands"]}
    parts = [RESULTS]
    for name in [*commands, *sorted(classes.keys() - commands.keys())]:
        parts += [f"## {name}", prose(classes[name]["doc"])]
        if name in commands:
            parts += [f"The result of [`{commands[name]}`](commands.md#{commands[name]})."]
        fields = classes[name]["fields"].items()
        parts += [table(["Field", "Type", "Meaning"], (row(*field) for field in fields))]
    return "\n\n".join(parts) + "\n"


def listing(source: Path) -> str:
    """A page that shows a source file, or each of those in a folder."""
    parts = [f"# {source.relative_to(ROOT)}"]
    for file in sorted(source.rglob("*")) if source.is_dir() else [source]:
        if file.suffix in LANGUAGES:
            parts += [f"## {file.relative_to(source)}"] if source.is_dir() else []
            text = file.read_text(encoding="utf-8").rstrip()
            parts += [f"````{LANGUAGES[file.suffix]}\n{text}\n````"]
    return "\n\n".join(parts) + "\n"


def gather_page(page: Path, folder: Path) -> None:
    """Pages keep the repository's layout, so only links to sources have to change."""

    def follow(match: re.Match[str]) -> str:
        if not match[1] or match[1].endswith(".md"):
            return match[0]
        source = (page.parent / match[1]).resolve()
        if not (source.exists() and source.is_relative_to(ROOT)):
            sys.exit(f"error: {page.relative_to(ROOT)} links to {match[1]}, which does not exist")
        copy = folder / source.relative_to(ROOT)
        if source.is_dir() or source.suffix in LANGUAGES:
            write(Path(f"{copy}.md"), listing(source))
            return f"{match[0].rstrip('/')}.md"
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, copy)
        return match[0]

    text = FENCE_OR_LINK.sub(follow, page.read_text(encoding="utf-8"))
    # In a table, GitHub needs a bar within code escaped. The generator would show the backslash.
    text = re.sub(r"`[^`\n]+`", lambda code: code[0].replace(r"\|", "|"), text)
    write(folder / page.relative_to(ROOT), text)


def gather(folder: Path) -> None:
    navigation = (ROOT / "docs/zensical.toml").read_text(encoding="utf-8")
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").rglob("*.md")]:
        if f'"{page.relative_to(ROOT)}"' not in navigation:
            sys.exit(f"error: add {page.relative_to(ROOT)} to the nav of docs/zensical.toml")
        gather_page(page, folder)
    description = json.loads(_core.describe_commands())
    write(folder / "reference/commands.md", commands_page(description))
    write(folder / "reference/results.md", results_page(description))


class Page(HTMLParser):
    """The anchors of a built page, the addresses that it links to, and those that it loads."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.anchors = {""}
        self.links: set[str] = set()
        self.loads: set[str] = set()
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        for name, value in attrs:
            if value and name == "id":
                self.anchors.add(value)
            elif value and name in ("href", "src"):
                (self.links if tag == "a" else self.loads).add(value)


def faults(site: Path) -> Iterator[str]:
    """Unlike the generator's own check, this covers the navigation, pictures and the theme."""
    pages = {path: Page(path) for path in sorted(site.rglob("*.html"))}
    for path, page in pages.items():
        for address in sorted(page.links | page.loads):
            url = urlsplit(address)
            if url.scheme or url.netloc:
                if address in page.loads and url.scheme != "data":
                    yield f"{path.relative_to(site)} loads {address}"
                continue
            base = site if url.path.startswith("/") else path.parent
            target = (base / unquote(url.path).lstrip("/")).resolve() if url.path else path
            target = target / "index.html" if target.is_dir() else target
            anchors = pages[target].anchors if target in pages else {""}
            if not target.exists() or unquote(url.fragment) not in anchors:
                yield f"{path.relative_to(site)} has a broken link to {address}"


def main() -> None:
    match sys.argv[1:]:
        case ["gather", folder]:
            gather(Path(folder))
        case ["check", site]:
            if found := list(faults(Path(site).resolve())):
                sys.exit("\n".join(f"error: {fault}" for fault in found))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()

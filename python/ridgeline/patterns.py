"""Patterns written in Python, which `inspect` tries beside the built-in ones."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ridgeline import _core
from ridgeline._core import Node
from ridgeline.errors import Error

__all__ = ["Hint", "Match", "Node", "pattern_names", "register_pattern", "unregister_pattern"]


@dataclass(frozen=True)
class Hint:
    """Advice. Equal hints of several matches are summed.

    In `text`, "{n}" stands for the number of matches, "{s}" for a plural's ending, and "{bytes}"
    and "{flops}" for the two sums.
    """

    text: str
    saved_bytes: int = 0
    saved_flops: int = 0
    keep_together: bool = False


@dataclass(frozen=True)
class Match:
    nodes: Sequence[Node]
    evidence: Mapping[str, float]
    """Each clue, with the share (0 to 1) of the remaining doubt that it removes."""
    hints: Sequence[Hint] = ()
    attributes: Mapping[str, int] = field(default_factory=dict)


Matcher = Callable[[Node], Match | None]

_matchers: dict[str, Matcher] = {}


def register_pattern(name: str, root: str | Iterable[str], match: Matcher) -> None:
    """Has `inspect` call `match` at every node whose op is `root`, or one of several.

    A pattern hides an earlier one of the same name.
    """
    if not isinstance(name, str) or not name:
        raise Error(f"name is {name!r}", "give the pattern's name, as a string")
    if not callable(match):
        raise Error(f"match is {match!r}", "give a function from a Node to a Match or None")
    roots = list(root) if isinstance(root, Iterable) and not isinstance(root, str) else [root]
    if not roots or not all(isinstance(op, str) for op in roots):
        raise Error(f"root is {root!r}", 'give an op such as "Linear", or a list of them')
    _core.register_pattern(name, roots, replaces=name in _matchers)
    _matchers[name] = match


def unregister_pattern(name: str) -> None:
    """Removes a pattern that `register_pattern` added, and restores a built-in one it hid."""
    if _matchers.pop(name, None) is None:
        raise Error(f"{name!r} was not registered from Python", "check the name")
    _core.unregister_pattern(name)


def pattern_names() -> list[str]:
    """Every pattern that `inspect` tries, sorted."""
    return _core.pattern_names()


def try_at(name: str, root: Node) -> _core.Match | None:
    """Called by the library for each pattern that was registered here."""
    match = _matchers[name](root)
    if match is None:
        return None
    try:
        return _core.Match(
            list(match.nodes),
            list(match.evidence.items()),
            [(h.text, h.saved_bytes, h.saved_flops, h.keep_together) for h in match.hints],
            list(match.attributes.items()),
        )
    except (AttributeError, TypeError):
        raise Error(
            f"the pattern {name!r} returned {match!r}",
            "return None, or a Match of nodes, clues with weights, hints and whole numbers",
        ) from None

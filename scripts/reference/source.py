"""Reads what the source says about a class's attributes, which Python itself does not keep."""

import ast
import inspect
import re
import sys
from collections.abc import Iterator
from functools import cache
from itertools import takewhile
from typing import Any

Definition = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


@cache
def _module(name: str) -> tuple[ast.Module, list[str]]:
    text = inspect.getsource(sys.modules[name])
    return ast.parse(text), text.splitlines()


def definition(thing: Any) -> Definition:
    """That of a class or a function at the top of its module."""
    tree, _ = _module(thing.__module__)
    return [n for n in tree.body if isinstance(n, Definition) and n.name == thing.__name__][-1]


def entries(section: str) -> dict[str, str]:
    """The `name: text` entries below a docstring's heading, such as `Args:`."""
    found = re.findall(r"^    (\S[^:\n]*): (.*(?:\n {5,}.*)*)", section, re.MULTILINE)
    return {name: " ".join(text.split()) for name, text in found}


def attributes(kind: type) -> Iterator[tuple[str, ast.AnnAssign, str]]:
    """Each that the class itself declares, with its line in the docstring or the comment above."""
    node, (_, lines) = definition(kind), _module(kind.__module__)
    documented = entries((ast.get_docstring(node) or "").partition("Attributes:\n")[2])
    for each in node.body:
        if isinstance(each, ast.AnnAssign):
            above = (line.strip() for line in reversed(lines[: each.lineno - 1]))
            comment = [line[1:].strip() for line in takewhile(lambda s: s.startswith("#"), above)]
            name = ast.unparse(each.target)
            yield name, each, documented.get(name) or " ".join(reversed(comment))

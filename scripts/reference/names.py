"""The page of public Python names, from their signatures and docstrings."""

import ast
import copy
import re
from collections.abc import Iterator
from typing import Any

import lmact
from lmact.runs import Episode, PlayedStep, Runs
from scripts.reference.markup import listed, prose
from scripts.reference.source import Definition, attributes, definition, entries

_INTRODUCTION = """\
These are the names that `import lmact` gives. [Python](../python.md) and
[Extending lmact](../extending.md) show them in use."""
_HEADING = re.compile(r"([A-Z]\w+):\n")
_PROPERTIES = {"property", "cached_property"}


def _docstring(node: Definition) -> Iterator[str]:
    for paragraph in (ast.get_docstring(node) or "").split("\n\n"):
        heading = _HEADING.match(paragraph)
        if not heading:
            yield prose(paragraph)
        elif heading[1] != "Attributes":
            items = entries(paragraph).items()
            yield "\n".join(f"- `{name}`: {prose(text)}" for name, text in items)


def _signature(node: ast.FunctionDef | ast.AsyncFunctionDef) -> str:
    returns = f" -> {ast.unparse(node.returns)}" if node.returns else ""
    arguments = re.sub(r"^(self|cls)(, |$)", "", ast.unparse(node.args)).replace("=", " = ")
    prefix = "async " if isinstance(node, ast.AsyncFunctionDef) else ""
    return f"{prefix}{node.name}({arguments}){returns}"


def _declaration(node: ast.AnnAssign) -> str:
    """With the default in place of a call of `field`."""
    node = copy.copy(node)
    if isinstance(node.value, ast.Call) and ast.unparse(node.value.func) == "field":
        given = {keyword.arg: keyword.value for keyword in node.value.keywords}
        factory = given.get("default_factory")
        node.value = ast.Call(factory, [], []) if factory else given.get("default")
    return ast.unparse(node)


def _item(code: str, text: str) -> str:
    return f"- `{code}`<br>{text}" if text else f"- `{code}`"


def _members(kind: type) -> Iterator[str]:
    for name, declared, text in attributes(kind):
        if not name.startswith("_"):
            yield _item(_declaration(declared), prose(text))
    for node in definition(kind).body:
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            continue
        decorators = {ast.unparse(each) for each in node.decorator_list}
        notes = [
            *_docstring(node),
            *["A subclass must define it."] * ("abstractmethod" in decorators),
        ]
        text = " ".join(filter(None, notes)).replace("\n- ", " ").replace(" - `", " `")
        if node.name == "__init__":
            yield _item(kind.__name__ + _signature(node)[len("__init__") : -len(" -> None")], text)
        elif node.name.startswith("_"):
            continue
        elif decorators & _PROPERTIES and node.returns:
            yield _item(f"{node.name}: {ast.unparse(node.returns)}", text)
        else:
            is_static = decorators & {"staticmethod", "classmethod"}
            yield _item((f"{kind.__name__}." if is_static else "") + _signature(node), text)


def _ancestors(kind: type) -> list[type]:
    """Those of lmact's own, nearest first. A TypedDict keeps them in another place."""
    found = getattr(kind, "__mro__", ())[1:]
    if hasattr(kind, "__total__"):
        found = getattr(kind, "__orig_bases__", ())
    return [each for each in found if each.__module__.startswith("lmact.")]


def _entry(thing: Any) -> Iterator[str]:
    node = definition(thing)
    yield f"### `{node.name}`"
    if not isinstance(node, ast.ClassDef):
        yield f"```python\nlmact.{_signature(node)}\n```"
    yield from _docstring(node)
    if isinstance(node, ast.ClassDef):
        ancestors = _ancestors(thing)
        if public := [each.__name__ for each in ancestors if each.__name__ in lmact.__all__]:
            yield f"It is a subclass of {listed(public[:1])}."
        hidden = [each for each in reversed(ancestors) if each.__name__ not in lmact.__all__]
        yield "\n".join(line for each in (*hidden, thing) for line in _members(each))


def page() -> Iterator[str]:
    yield from ("# Python names", _INTRODUCTION)
    things = [getattr(lmact, name) for name in lmact.__all__]
    parts = {
        "Functions": [each for each in things if not isinstance(each, type)],
        "Classes": [each for each in things if isinstance(each, type)],
        "Classes that are only returned": [Episode, PlayedStep, Runs],
    }
    for heading, members in parts.items():
        yield f"## {heading}"
        for each in members:
            yield from _entry(each)

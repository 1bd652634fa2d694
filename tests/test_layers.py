"""Imports go one way, as docs/development.md lays out."""

import ast
from graphlib import TopologicalSorter

from tests.support.running import ROOT

LAYERS = [
    ("__init__", "__main__"),
    *[("cli",), ("serving",), ("api", "checks", "prompt_env"), ("runs", "hydra_app")],
    *[("cluster", "terminal"), ("config",), ("launch",), ("jobs",), ("cost",)],
    *[("run", "reporting"), ("tracking", "training"), ("results",)],
    *[("policies",), ("models",), ("prices",), ("prompts",), ("demos",), ("tasks",)],
    *[("identity",), ("code",), ("core", "text"), ("errors", "png", "system")],
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom | ast.Import):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = (f"{prefix}{alias.name}".split(".") for alias in node.names)
            yield from (name[1] for name in names if name[0] == "lmact" and len(name) > 1)


def test_a_folder_imports_only_from_those_below_it():
    pairs = {
        (path.relative_to(ROOT / "lmact").parts[0].removesuffix(".py"), other)
        for path in (ROOT / "lmact").rglob("*.py")
        for other in imported(path)
    }
    assert ("run", "policies") in pairs
    assert [
        (own, other) for own, other in pairs if own != other and DEPTH[other] <= DEPTH[own]
    ] == []


def modules_imported(path, modules):
    """Also inside functions and for type checking. A name from a package counts as that package."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in modules else node.module for name in names)


def import_graph():
    paths = [*(ROOT / "lmact").rglob("*.py"), *(ROOT / "hydra_plugins").glob("*.py")]
    names = (".".join(path.relative_to(ROOT).with_suffix("").parts) for path in paths)
    modules = {
        name.removesuffix(".__init__"): path for name, path in zip(names, paths, strict=True)
    }
    return {name: set(modules_imported(path, modules)) for name, path in modules.items()}


def test_no_import_runs_in_a_circle():
    graph = import_graph()
    assert graph.keys() <= set(TopologicalSorter(graph).static_order())


def test_nothing_imports_hydras_internals():
    imported = set().union(*import_graph().values())
    assert "hydra.types" in imported
    assert [name for name in imported if name.startswith("hydra._internal")] == []

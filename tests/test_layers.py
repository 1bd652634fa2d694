"""Imports go one way, as docs/development.md lays out."""

import ast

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

"""Runs the Python blocks of the README and of every page of the manual.

The blocks of a page run in order in one namespace, as a notebook's cells do. A block whose first
line begins with "# Needs", as in "# Needs a key." or "# Needs ten minutes.", is only compiled.
So is one that imports a library which is not installed.
"""

import ast
import re
import sys
import textwrap
from importlib.util import find_spec
from types import ModuleType

import pytest

from tests.support.running import ROOT

BLOCK = re.compile(r"^( *)```(?:python|py)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
# The blocks in docs/reference/ are signatures, not examples.
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    """Each block, with as many empty lines before it as put it at its place in the page."""
    text = page.read_text()
    return [
        "\n" * text.count("\n", 0, found.start(2)) + textwrap.dedent(found[2])
        for found in BLOCK.finditer(text)
    ]


def can_run(block):
    imported = set()
    for node in ast.walk(ast.parse(block)):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported.add(node.module)
    is_installed = all(find_spec(name.partition(".")[0]) for name in imported)
    return is_installed and not block.lstrip().startswith("# Needs")


@pytest.fixture
def run_page(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    monkeypatch.setitem(sys.modules, "__main__", main := ModuleType("__main__"))
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.setenv("WANDB_MODE", "disabled")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("MPLBACKEND", "agg")

    def run(page):
        codes = [compile(block, page, "exec") for block in blocks(page) if can_run(block)]
        if not codes:
            pytest.skip("each of its blocks needs something that is not here")
        for code in codes:
            exec(code, vars(main))

    return run


@pytest.mark.slow
@pytest.mark.parametrize("page", [*filter(blocks, PAGES)], ids=lambda page: page.stem)
def test_the_examples_of_a_page_run(run_page, page):
    run_page(page)


def test_a_broken_example_fails_at_its_line_and_a_marked_one_is_left_out(run_page, tmp_path):
    page = tmp_path / "page.md"
    parts = ["zero = 0", "# Needs a key.\nraise KeyError", "1 / zero"]
    page.write_text("".join(f"```python\n{part}\n```\n" for part in parts))
    with pytest.raises(ZeroDivisionError) as caught:
        run_page(page)
    assert page.read_text().splitlines()[caught.traceback[-1].lineno] == "1 / zero"

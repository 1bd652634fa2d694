"""The generated reference agrees with the source, and the manual's links lead somewhere."""

import re
import subprocess
import sys
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Literal
from urllib.parse import unquote, urlsplit

import pytest
import yaml
from annotated_types import Ge, Le
from markdown_it import MarkdownIt

import lmact
from lmact.results.labels import flatten
from scripts.make_reference import FOLDER, pages
from scripts.reference.keys import all_keys, keys_of
from tests.support.running import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]


@dataclass(frozen=True, kw_only=True)
class Base:
    """Some settings.

    Attributes:
        size: How large
            it is.
    """

    size: Annotated[int, Ge(1), Le(2000)] = 3


@dataclass(frozen=True, kw_only=True)
class Derived(Base):
    # How it
    # is played.
    mode: Literal["fast", "slow"] | None = None
    silent: bool = False
    cached: int = field(default=0, init=False)


def test_the_committed_reference_is_what_the_source_gives():
    committed = {path.name: path.read_text(encoding="utf-8") for path in FOLDER.iterdir()}
    assert committed == pages(), "Run `python -m scripts.make_reference`."


def test_every_key_has_a_description():
    assert sorted({key.name for key in all_keys() if not key.description}) == []


def test_a_key_is_read_from_its_field():
    assert [(k.name, k.default, k.values, k.description) for k in keys_of(Derived, "x.")] == [
        ("x.size", 3, "an integer ≥ 1 and ≤ 2,000", "How large it is."),
        ("x.mode", None, "`fast`, `slow`, `null`", "How it is played."),
        ("x.silent", False, "`true`, `false`", ""),
    ]


def test_the_defaults_shown_are_those_of_the_config_file():
    config = yaml.safe_load((ROOT / "conf" / "config.yaml").read_text())
    del config["defaults"]
    shown = {key.name: str(key.default) for key in all_keys()}
    assert {(name, str(value)) for name, value in flatten(config).items()} <= shown.items()


def test_every_public_name_has_a_heading():
    assert {name.lower() for name in lmact.__all__} <= anchors(FOLDER / "python.md")


@pytest.mark.slow
def test_writing_the_reference_imports_nothing_heavy():
    code = "import sys, scripts.make_reference as m; m.pages(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert "lmact.models.local" in loaded
    assert {"torch", "transformers", "litellm", "wandb", "mujoco", "matplotlib"}.isdisjoint(loaded)


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from the headings. `make docs` checks those of the site."""
    found = set()
    for opening, inline in zip(tokens(page), tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            text = "".join(child.content for child in inline.children)
            slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            numbered = (f"{slug}-{number}" for number in range(1, len(found) + 1))
            found.add(next(each for each in (slug, *numbered) if each not in found))
    return found


def broken_links(page):
    children = (child for token in tokens(page) for child in token.children or ())
    for link in filter(None, (each.attrGet("href") or each.attrGet("src") for each in children)):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        has_headings = url.fragment and target.suffix == ".md"
        if not target.exists() or (has_headings and unquote(url.fragment) not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_links_of_a_page_resolve(page):
    assert [*broken_links(page)] == []


def test_a_missing_page_heading_or_picture_is_found(tmp_path):
    (tmp_path / "other.md").write_text("# Is `it` here?\n## Again\n## Again\n```\n# Code\n```\n")
    good = ["other.md#is-it-here", "other.md#again-1", "#own", "https://example.org/x"]
    bad = ["gone.md", "other.md#code", "other.md#again-2", "#gone"]
    links = " ".join(f"[a\nlink]({each})" for each in good + bad)
    (page := tmp_path / "page.md").write_text(f"# Own\n{links} ![](gone.png) `[code](no.md)`")
    assert [*broken_links(page)] == [*bad, "gone.png"]


def test_the_navigation_holds_every_page():
    parts = yaml.safe_load((ROOT / "mkdocs.yml").read_text())["nav"]
    listed = [page for part in parts for own in part.values() for page in own]
    assert sorted(listed) == sorted(str(page.relative_to(DOCS)) for page in DOCS.rglob("*.md"))

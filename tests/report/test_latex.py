"""Compiles every LaTeX table of a report."""

import os
import re
import shutil
import subprocess

import pytest

from lmact.reporting.build import build_report
from tests.report.made_up import HOSTILE, store_run

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not shutil.which("pdflatex") and not os.environ.get("LMACT_TEST_ALL"),
        reason="pdflatex is not on PATH",
    ),
]
LONG = "meta-llama/Llama-4-Maverick-17B-128E-Instruct-FP8_WWWWWWWWWWWWWWWWWWWWWWWW"


def test_every_table_compiles_and_fits_an_articles_page(tmp_path, monkeypatch):
    monkeypatch.setattr("lmact.reporting.drawing.draw", lambda chart, folder: None)
    scores = [1000, -2500.5, 0, 12000]
    for model in (LONG, HOSTILE, "\N{CJK UNIFIED IDEOGRAPH-6A21}" * 9 + " é ð"):
        for shots in (0, *(2**n for n in range(10))):
            store_run(tmp_path, scores, model=model, shots=shots)
        for task in "abcdef":
            store_run(tmp_path, scores, model=model, task=task * 25)
    for variant in ({"demos.repeat": True}, {"demos.resample": False}):
        store_run(tmp_path, scores, model=LONG, shots=4, variant=variant)
    store_run(tmp_path, scores, model=LONG, shots=4, prompt="cot")
    store_run(tmp_path, scores, model=LONG, shots=4, method="retrieval", episodes=9)
    store_run(tmp_path, scores[::-1], model="lone", shots=3)
    site = build_report(tmp_path).parent
    tables = sorted(site.glob("tables/*.tex"))
    assert {path.stem.rpartition("-")[2] for path in tables} == {
        *("findings", "leaderboard", "scores", "overall", "demonstrations", "controls"),
        *("prompts", "methods", "same_settings", "best_settings"),
    }
    for kind in ("findings", "leaderboard", "scores", "methods"):
        assert "An incomplete run" in (site / f"tables/grid_world-{kind}.tex").read_text()
    inputs = "".join(f"\\input{{tables/{path.name}}}\n\n" for path in tables)
    head = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (site / "paper.tex").write_text(f"{head}\n{inputs}\\end{{document}}\n")
    words = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper"]
    done = subprocess.run(words, cwd=site, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert not re.findall(r"Overfull .*", done.stdout)

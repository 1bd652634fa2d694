import subprocess
import sys

import PIL.Image
import pytest

from lmact.cli.main import main
from lmact.errors import LmactError
from lmact.reporting.build import build_report
from lmact.reporting.charts import Chart, Curve, Point
from lmact.reporting.drawing import draw
from lmact.reporting.publishing import publishing
from lmact.reporting.spreadsheets import write_spreadsheets
from lmact.results.loading import load_results
from tests.report.made_up import rows_of, store_run
from tests.support.running import ROOT


@pytest.mark.slow
def test_the_command_writes_the_report_without_a_task_engine_or_model(tmp_path):
    store_run(tmp_path / "multirun_outputs", [0, 1])
    store_run(tmp_path / "multirun_outputs", [1, 1], shots=4)
    script = (
        f"import sys; sys.path.insert(0, {str(ROOT)!r}); from lmact.cli.main import main;"
        "status = main(['report']); print(*sys.modules); sys.exit(status)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    path, modules = output.splitlines()
    site = tmp_path / "multirun_outputs" / "report"
    assert path == str(site / "index.html")
    unwanted = {"lmact.tasks", "lmact.models", "lmact.policies", "hydra", "chess", "litellm"}
    assert not unwanted & set(modules.split())
    assert PIL.Image.open(site / "figures/grid_world-coords-score.png").width == 1250
    assert (site / "figures/grid_world-coords-score.pdf").read_bytes().startswith(b"%PDF")
    results = rows_of(site / "results.csv")
    assert [(row["shots"], row["score_mean"], row["tokens.input"]) for row in results] == [
        ("0", "0.5", "18"),
        ("4", "1.0", "18"),
    ]
    assert [row["score"] for row in rows_of(site / "episodes.csv")] == ["0.0", "1.0", "1.0", "1.0"]
    (row,) = rows_of(site / "comparisons.csv")
    assert (row["kind"], row["mean"], row["verdict"]) == ("demonstrations", "0.5", "unclear")


@pytest.mark.parametrize(("name", "words"), [("nowhere", "no folder"), ("", "holds no results")])
def test_no_results_give_one_plain_message(tmp_path, capsys, name, words):
    assert main(["report", str(tmp_path / name)]) == 2
    assert words in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_sweep_with_no_finished_episode_still_gets_a_report(tmp_path):
    store_run(tmp_path, [], episodes=5)
    site = build_report(tmp_path).parent
    assert "incomplete: 0 of 5" in (site / "runs.html").read_text()
    assert "Nothing to rank over tasks" in (site / "index.html").read_text()


def test_damaged_files_are_named_and_the_rest_is_reported(tmp_path):
    control = {"variant": {"demos.repeat": True}}
    folder = store_run(tmp_path, [1, 0], **control)
    folder.journal_path(0).write_text("{oops\n")
    (folder.path / "diagnosis.json").write_text("{")
    broken = store_run(tmp_path, [1], model="broken")
    (broken.path / "summary.json").write_text("{")
    site = build_report(tmp_path).parent
    page = (site / "runs.html").read_text()
    for words in (broken.path.name, "Episode 0 cannot be played", "diagnosis cannot be shown"):
        assert words in page
    assert sorted(path.name for path in site.glob("episodes/*/*")) == ["1.js", "index.js"]
    assert "no plain run on the same episodes" in (site / "task-grid_world.html").read_text()


@pytest.mark.parametrize("name", ["report/thesis.tex", "report"])
def test_a_report_that_lmact_did_not_write_is_left_alone(tmp_path, name):
    store_run(tmp_path, [1])
    (own := tmp_path / name).parent.mkdir(exist_ok=True)
    own.write_text("mine")
    with pytest.raises(LmactError, match="was not written by lmact"):
        build_report(tmp_path)
    assert own.read_text() == "mine"


def publish(site, *names):
    with publishing(site) as draft:
        for name in names:
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_text("ours")


def contents(site):
    files = (path for path in site.rglob("[!.]*") if path.is_file())
    return {path.relative_to(site).as_posix(): path.read_text() for path in files}


def test_a_new_build_drops_its_stale_files_and_keeps_the_users(tmp_path):
    publish(site := tmp_path / "report", "figures/stale.png")
    (site / "figures/edited.svg").write_text("mine")
    for _ in range(2):
        publish(site, "index.html")
        assert contents(site) == {"index.html": "ours", "figures/edited.svg": "mine"}
    with pytest.raises(LmactError, match="in the way"):
        publish(site, "figures/edited.svg")
    assert contents(site) == {"index.html": "ours", "figures/edited.svg": "mine"}


def test_an_interrupted_build_leaves_the_last_report(tmp_path):
    publish(site := tmp_path / "report", "index.html")
    with pytest.raises(KeyboardInterrupt), publishing(site) as draft:
        (draft / "index.html").write_text("half")
        raise KeyboardInterrupt
    assert contents(site) == {"index.html": "ours"}
    assert [path for path in tmp_path.iterdir() if path.is_dir()] == [site]


@pytest.mark.parametrize(
    ("tag", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("  @SUM(A1)", "'  @SUM(A1)"),
        ("-2+3", "'-2+3"),
        ("a;+cmd", "a;'+cmd"),
        ("\t=1\r\n=2", "\\t=1\\r\\n=2"),
        ('é, "quoted"', 'é, "quoted"'),
    ],
)
def test_text_in_a_csv_file_is_never_a_formula(tmp_path, tag, cell):
    store_run(tmp_path, [-1], variant={"tag": tag})
    write_spreadsheets(tmp_path, load_results(tmp_path), [])
    (row,) = rows_of(tmp_path / "results.csv")
    assert (row["variant.tag"], row["score_mean"]) == (cell, "-1.0")


def test_a_crowded_figure_keeps_its_text_on_the_page_and_marks_incomplete_runs(tmp_path):
    points = [Point(0, 0.1, (0, 0.2)), Point(4, 0.5, (0.4, 0.6)), Point(8, 0.9, (0.8, 1), False)]
    lines = [Curve(f"_model-{n} " + "model.id=some/name " * n, n, 0, points) for n in range(12)]
    words = {"name": "crowded", "title": "task.size=20 " * 9, "caption": "", "x_label": "Shots"}
    figure = draw(Chart(kind="shots", lines=lines, **words), tmp_path)
    joined, hollow, *_ = figure.axes[0].lines
    assert list(joined.get_ydata()) == [0.1, 0.5, 0.9]
    assert (list(hollow.get_ydata()), hollow.get_markerfacecolor()) == ([0.9], "white")
    assert [text.get_text() for text in figure.legends[0].texts][::12] == [
        "_model-0",
        "incomplete run",
    ]
    drawn, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
    assert 0 <= drawn.x0 < drawn.x1 <= width
    assert 0 <= drawn.y0 < drawn.y1 <= height

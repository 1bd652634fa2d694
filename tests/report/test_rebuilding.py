"""A build takes over what has not changed, and nothing else."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lmact.reporting import assets
from lmact.reporting.build import build_report
from lmact.results import memo
from lmact.results.folder import RunFolder
from lmact.results.loading import load_results
from lmact.results.summary import Tally
from tests.report.made_up import store_episode, store_run


@pytest.fixture(autouse=True)
def settled(monkeypatch):
    monkeypatch.setattr(memo, "_SETTLING_SECONDS", -1)


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Builds the report, and returns the folders that it exported and the figures that it drew."""
    exported, drawn, export = [], [], assets.export_episodes

    def noting_export(folder, *rest):
        exported.append(folder)
        return export(folder, *rest)

    def quick_draw(chart, folder):
        drawn.append(chart.name)
        for suffix in ("png", "pdf"):
            (folder / f"{chart.name}.{suffix}").write_text(repr(chart))

    def build():
        del exported[:], drawn[:]
        build_report(tmp_path)
        return exported.copy(), drawn.copy()

    monkeypatch.setattr(assets, "export_episodes", noting_export)
    monkeypatch.setattr("lmact.reporting.drawing.draw", quick_draw)
    return build


def assets_in(site):
    files = [*site.glob("episodes/*/*"), *site.glob("figures/*")]
    return {path.relative_to(site): path.read_bytes() for path in files}


def test_a_rebuild_writes_only_what_changed_and_equals_a_first_build(tmp_path, build):
    store_run(tmp_path, [0, 1], task="other")
    growing = store_run(tmp_path, [0], episodes=2)
    assert len(build()[0]) == 2
    assert build() == ([], [])
    store_episode(growing, 1, 1)
    new = store_run(tmp_path, [1, 1], shots=4)
    exported, drawn = build()
    assert set(exported) == {growing, new}
    assert drawn
    assert not [name for name in drawn if name.startswith("other")]
    rebuilt = (tmp_path / "report").rename(tmp_path / "rebuilt")
    build()
    assert assets_in(rebuilt) == assets_in(tmp_path / "report")


def test_episodes_that_were_exported_while_reading_are_the_same(tmp_path, build, monkeypatch):
    folders = [store_run(tmp_path, [0, 1], shots=shots) for shots in (0, 4)]
    with monkeypatch.context() as patch:
        patch.setattr(assets, "_processes", lambda jobs: 2)
        patch.setattr(assets, "ProcessPoolExecutor", lambda *_: ThreadPoolExecutor(1))
        reads, read = [], RunFolder.journal
        patch.setattr(RunFolder, "journal", lambda *given: reads.append(given) or read(*given))
        assets.read_ahead([tmp_path], tmp_path / ".staging", lambda *_: None)
        assert len(reads) == 2 * len(folders)
    build()
    staged = assets_in(tmp_path / ".staging")
    assert len(staged) == 6 and staged.items() <= assets_in(tmp_path / "report").items()


def test_files_that_were_lost_or_edited_are_written_again(tmp_path, build):
    folder = store_run(tmp_path, [0, 1])
    _, (figure, *_) = build()
    whole = assets_in(site := tmp_path / "report")
    next(site.glob("episodes/*/1.js")).unlink()
    (site / "figures" / f"{figure}.pdf").write_text("cropped")
    assert build() == ([folder], [figure])
    (site / ".lmact-assets.json").write_text("[1")
    assert build()[0] == [folder]
    assert assets_in(site) == whole


def test_a_run_with_a_problem_names_it_in_every_build(tmp_path, build):
    store_run(tmp_path, [0, 1]).journal_path(0).write_text("{oops\n")
    for _ in range(2):
        build()
        assert "Episode 0 cannot be played" in (tmp_path / "report/runs.html").read_text()


def test_journals_are_read_again_only_once_they_change(tmp_path, monkeypatch):
    folder, reads, read = store_run(tmp_path, [0], episodes=2), [], Tally.read
    monkeypatch.setattr(Tally, "read", lambda *given: reads.append(given) or read(*given))
    assert load_results(tmp_path) == load_results(tmp_path)
    assert len(reads) == 1
    store_episode(folder, 1, 1)
    assert load_results(tmp_path)[0]["scores"] == [0, 1]

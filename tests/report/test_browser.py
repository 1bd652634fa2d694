"""Clicks through a report of all six tasks, opened from disk in headless Chromium."""

import base64
import io
import os
import re
import shutil
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import numpy as np
import PIL.Image
import pytest
from playwright.sync_api import expect, sync_playwright

from lmact.core import Image
from lmact.reporting.build import build_report
from lmact.results.journal import Header, JournalWriter, Move
from tests.report.made_up import HOSTILE, store_run, tasks_in
from tests.support.provider import Provider
from tests.support.running import sweep, walk_to_target

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not shutil.which("chromium") and not os.environ.get("LMACT_TEST_ALL"),
        reason="chromium is not on PATH",
    ),
]

TASKS = ("tic_tac_toe", "grid_world", "chess", "crossword", "cheetah", "phoenix")
QUIET_CHROMIUM = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
)
PROPOSAL = {"player": 0, "temperature": 0.0, "action": "up", "legal": True, "verdict": -0.5}
NOTES = {
    "outline": "Walk to the target.",
    "description": "A maze.",
    "proposals": [
        PROPOSAL | {"comment": HOSTILE, "chosen": True},
        PROPOSAL | {"player": 1, "legal": False, "verdict": None, "comment": "", "chosen": False},
    ],
    HOSTILE: {"any": ["json", float("nan")]},
}
CODE = {
    0: {"code": "def act():\n    return 0", "revisions": [{"error": "Traceback\n  line 2"}]},
    2: {"code": "return 2"},
}


def odd_pictures():
    """Sizes that tiles do not divide, more colours than one palette holds, and a photograph."""
    rng = np.random.default_rng(0)
    for height, width, colours in (
        (21, 37, 3),
        (37, 21, 200),
        (37, 21, 200),
        (1, 1, 1),
        (40, 9, 999),
    ):
        yield rng.integers(256, size=(colours, 3), dtype=np.uint8)[
            rng.integers(colours, size=(height, width))
        ]


def store_pictures(root):
    """An episode that stopped, and whose last picture's file is lost."""
    folder = store_run(root, [1], task="other", model="pictures", episodes=2)
    first, *rest = (folder.store(Image.from_pixels(each)) for each in odd_pictures())
    writer = JournalWriter(folder.journal_path(1))
    run = folder.journal(0).header.run
    writer.append(
        Header(run=run, episode=1, seed=0, start="", demonstrations=[], observation=first)
    )
    for step, seen in enumerate([*rest, {"image": "lost"}]):
        move = {"proposed": "up", "action": "up", "illegal": None, "reward": 0, "done": False}
        writer.append(Move(step=step, next_observation=seen, notes=CODE.get(step, {}), **move))
    writer.close()


def stumble(seen):
    """Of every four steps, one is malformed and one goes the wrong way."""
    if "wall" in seen.text:
        return "Sideways."
    right = walk_to_target(seen)
    wrong = {"up": "down", "down": "up", "left": "right", "right": "left"}[right]
    return (right, right, "Sideways.", wrong)[seen.text.count("'player'") % 4]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    root = tmp_path_factory.mktemp("results")
    sweep(root, f"task={','.join(TASKS)} model=random episodes=1 diagnose=false")
    with Provider(stumble) as provider:
        model = f"task=grid_world model=api model.id=openai/scripted model.api_base={provider.url}"
        sweep(root, model, "episodes=4 shots=0,2,5000")
        sweep(root, model, "episodes=4 shots=2 demos.permute_actions=true")
        sweep(root, model, "episodes=2 shots=1 replay=true")
        sweep(root, model, "episodes=1 shots=4 modality=ascii diagnose=false")
    store_run(root, [1], task="other", modality="ascii", shots=64)
    sweep(root, "task=dark_room task.size=4 task.steps=5 model=ideal trials=3 episodes=2")
    store_pictures(root)
    store_run(root, [1], task=HOSTILE, model=HOSTILE, reply=HOSTILE, notes=NOTES, episodes=2)
    return root


@pytest.fixture(scope="module")
def site(results, tmp_path_factory):
    """Moved away from its results, into a folder whose name needs quoting."""
    return build_report(results).parent.rename(tmp_path_factory.mktemp("copy") / "my report #1")


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "CI must have chromium on PATH"
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=QUIET_CHROMIUM)
        expect.set_options(timeout=30_000)
        yield launched
        launched.close()


@pytest.fixture
def page(browser, site):
    page, faults = browser.new_page(), []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda r: r.url.startswith((site.as_uri(), "data:")) or faults.append(r.url))
    page.goto((site / "index.html").as_uri())
    yield page
    assert page.evaluate("window.broken") is None
    page.close()
    assert not faults


def watch(page, site, results, **wanted):
    runs = (run for task in tasks_in(results) for run in task.runs)
    run = next(r for r in runs if all(r[key] == value for key, value in wanted.items()))
    page.goto(f"{(site / 'player.html').as_uri()}#run={run.key}")
    expect(page.locator("#position")).to_contain_text(re.compile("Episode 0, .*step 1 "))
    return run


def picture_in(page):
    address = page.locator("#observation img").get_attribute("src")
    png = io.BytesIO(base64.b64decode(address.removeprefix("data:image/png;base64,")))
    return np.asarray(PIL.Image.open(png).convert("RGB"))


def test_every_page_opens_and_every_link_and_picture_is_there(page, site):
    tabs = page.locator("nav a")
    assert set(TASKS) < set(tabs.all_inner_texts())
    for index in range(tabs.count()):
        tabs.nth(index).click()
        expect(tabs.nth(index)).to_have_attribute("aria-current", "page")
        page.wait_for_load_state()
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert page.evaluate("window.broken") is None
        links = "[...document.querySelectorAll('a, figure img')].map(e => e.href ?? e.src)"
        for link in page.evaluate(links):
            assert Path(url2pathname(urlsplit(link).path)).is_file(), link


@pytest.mark.parametrize("task", TASKS)
def test_a_leaderboard_leads_to_the_episodes_of_its_task(page, results, task):
    page.locator("nav").get_by_text(task, exact=True).click()
    row = page.locator("table").first.locator("tr", has_text="no model")
    (run,) = (r for t in tasks_in(results) for r in t.runs if r["label"].startswith(f"{task} rand"))
    expect(row.locator(".strong")).to_have_text(
        f"{run['score_mean']:.{1 + (run['score_mean'] < 100)}f}".replace("-", "\N{MINUS SIGN}")
    )
    row.get_by_role("link").click()
    journal = run.folder.journal(0)
    expect(page.locator(".action")).to_have_text(journal.moves[0].action)
    page.get_by_label("Next step").click()
    page.keyboard.press("End")
    expect(page.locator("#position")).to_contain_text("the end")
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".action")).to_have_text(journal.moves[-1].action)
    seen = run.folder.load(journal.observations()[-2])
    if isinstance(seen, str):
        assert page.locator("#observation pre").first.text_content() == seen
    else:
        expect(page.locator("#observation img")).to_have_js_property("naturalWidth", seen.width)
        assert np.array_equal(picture_in(page), seen.pixels())


def test_the_player_finds_the_worst_episode_and_explains_its_mistakes(page, site, results):
    run = watch(page, site, results, model="api", shots=0)
    diagnosis = run.folder.read_diagnosis()
    moves = {number: run.folder.journal(number).moves for number in range(4)}
    illegal = {n: [move.step for move in moves[n] if move.illegal] for n in moves}
    blunders = {n: [s for s, step in enumerate(diagnosis[n]) if step.get("blunder")] for n in moves}
    order = sorted(moves, key=lambda n: (run["scores"][n], -len(illegal[n] + blunders[n])))
    worst = order[0]
    assert worst != 0
    page.get_by_role("button", name="Worst episode").click()
    expect(page.locator("#position")).to_contain_text(f"Episode {worst},")
    expect(page.locator("#timeline .blunder")).to_have_count(len(blunders[worst]))
    page.keyboard.press("n")
    first = min(step for step in illegal[worst] + blunders[worst] if step)
    expect(page.locator("#position")).to_contain_text(f"step {first + 1} of")
    page.locator("#timeline .blunder").first.click()
    expect(page.locator(".outcome")).to_contain_text("blunder")
    page.locator("#timeline .illegal").first.click()
    page.reload()
    expect(page.locator(".why")).to_contain_text("does not have the form of an action")
    expect(page.locator(".reply")).to_have_text("Sideways.")
    expect(page.locator(".legal")).to_have_text(moves[worst][illegal[worst][0]].legal)
    expect(page.locator("#details")).to_contain_text(
        f"--episode {worst} --step {illegal[worst][0]}"
    )
    expect(page.locator(".action")).to_have_text(moves[worst][illegal[worst][0]].action)
    for step in illegal[worst][1:3]:
        page.keyboard.press("i")
        expect(page.locator("#position")).to_contain_text(f"step {step + 1} of")
    page.keyboard.press("w")
    expect(page.locator("#position")).to_contain_text(f"Episode {worst}, step 1 ")
    page.keyboard.press("j")
    expect(page.locator("#position")).to_contain_text(f"Episode {order[1]},")


def test_the_player_shows_permuted_names_and_plays_a_replay(page, site, results):
    variant = {"model.id": "openai/scripted", "demos.permute_actions": True}
    run = watch(page, site, results, variant=variant)
    name = run.folder.journal(0).header.action_names["left"]
    expect(page.locator("#details")).to_contain_text(f"“{name}” means left")
    page.locator("#run").select_option(label="api id=openai/scripted: coords, 1 shot, replay")
    expect(page.locator(".outcome")).to_contain_text("matched")
    page.get_by_role("button", name="Play").click()
    expect(page.locator("#position")).not_to_contain_text("step 1 of")


def test_the_player_steps_through_trials_and_shows_the_hidden_rule(page, site, results):
    run = watch(page, site, results, task="dark_room")
    journal, scores = run.folder.journal(0), run["episode_trial_scores"][0]
    trials = journal.trials()
    assert 0 < scores[-1] < sum(scores)
    expect(page.locator(".rule")).to_have_text(journal.header.hidden_rule)
    expect(page.locator("#position")).to_contain_text(f"final trial's score {scores[-1]:g}")
    expect(page.locator(".trial > span")).to_have_text(
        [f"Trial {number}: {score:g}" for number, score in enumerate(scores, 1)]
    )
    page.keyboard.press("t")
    page.keyboard.press("t")
    page.keyboard.press("ArrowRight")
    page.reload()
    expect(page.locator("#position")).to_contain_text("trial 3, step 2 of 5")
    expect(page.locator(".action")).to_have_text(trials[2][1].action)
    page.keyboard.press("Shift+T")
    seen = page.locator("#observation pre").first
    expect(seen).to_have_text(trials[0][-1].next_observation)
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#details")).to_contain_text("Trial 1 is over")
    expect(seen).to_have_text(trials[0][-1].final_observation)


def test_a_wide_board_neither_wraps_nor_needs_scrolling(page, site, results):
    run = watch(page, site, results, modality="ascii", shots=4)
    lines = run.folder.journal(0).header.observation.splitlines()
    measure = """pre => {
        const style = getComputedStyle(pre);
        const lines = pre.firstChild.offsetHeight / parseFloat(style.lineHeight);
        return [Math.round(lines), parseFloat(style.fontSize), pre.scrollWidth - pre.clientWidth];
    }"""
    shown, size, hidden = page.locator("#observation pre").evaluate(measure)
    assert (shown, hidden) == (len(lines), 0)
    assert size > 9
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.locator("#observation pre").evaluate(measure)[0] == len(lines)


def test_a_link_to_what_is_not_there_says_so(page, site, results):
    run = watch(page, site, results, model="api", shots=0)
    for link, words, shown in [
        (f"run={run.key}&episode=4", "no episode 4", False),
        (f"run={run.key}&episode=1&step=99", "no step 99", True),
        ("run=gone", "not in this report", False),
    ]:
        page.evaluate("link => location.hash = link", link)
        expect(page.locator("#message")).to_contain_text(words)
        assert page.locator("#stage").is_visible() == shown


def test_back_returns_to_the_last_episode_and_then_to_the_page_before(page, site, results):
    watch(page, site, results, model="api", shots=0)
    for key, place in (("ArrowRight", "0, step 2"), ("j", "1, step 1"), ("End", "1, the end")):
        page.keyboard.press(key)
        expect(page.locator("#position")).to_contain_text(f"Episode {place} ")
    page.go_back()
    expect(page.locator("#position")).to_contain_text("Episode 0, step 2 ")
    page.go_back()
    assert page.url.endswith("index.html")


def test_keys_in_a_drop_down_are_not_shortcuts(page, site, results):
    watch(page, site, results, model="api", shots=0)
    page.locator("#order").press("p")
    assert page.locator("#play").text_content() == "Play"
    page.locator("#order").press("End")
    expect(page.locator("#order")).to_have_value("blunders")


def test_another_run_opens_at_the_same_place_and_the_arrows_still_step(page, site, results):
    watch(page, site, results, model="api", shots=0)
    page.keyboard.press("j")
    expect(page.locator("#position")).to_contain_text("Episode 1, step 1 ")
    page.keyboard.press("ArrowRight")
    # Twice in one go, so that the first has not loaded. Nothing of the old run is left meanwhile.
    switch = """() => ["1 shot, replay", "coords, 2 shots"].map((name) => {
        const runs = document.getElementById("run");
        runs.value = [...runs.options].find((each) => each.text.endsWith(name)).value;
        runs.dispatchEvent(new Event("change"));
        return document.getElementById("stage").hidden;
    })"""
    assert page.evaluate(switch) == [True, True]
    expect(page.locator("#stage")).to_be_visible()
    expect(page.locator("#position")).to_contain_text("Episode 1, step 2 ")
    picked = page.locator("#run").input_value()
    page.locator("#run").press("ArrowRight")
    expect(page.locator("#position")).to_contain_text("Episode 1, step 3 ")
    assert page.locator("#run").input_value() == picked


def test_notes_keep_their_lines_and_stay_until_they_are_replaced(page, site, results):
    watch(page, site, results, model="pictures")
    page.get_by_role("button", name="unfinished").click()
    for code in ("def act():\n    return 0", "def act():\n    return 0", "return 2", "return 2"):
        expect(page.locator(".note-text").first).to_have_js_property("textContent", code)
        expect(page.locator("#details")).to_contain_text("error:\nTraceback\n  line 2")
        page.keyboard.press("ArrowRight")
    expect(page.locator("#details")).to_contain_text("code from step 3")


@pytest.mark.parametrize("size", [(1366, 650), (390, 664)])
def test_the_frame_and_the_controls_fit_on_one_screen(page, site, results, size):
    page.set_viewport_size(dict(zip(("width", "height"), size, strict=True)))
    for wanted in ({"task": "phoenix"}, {"task": "chess"}, {"modality": "ascii", "shots": 4}):
        run = watch(page, site, results, **wanted)
        expect(page.locator("#run")).to_have_value(run.key)
        expect(page.locator("#observation > :nth-child(2)")).to_be_visible()
        for part in ("#observation", ".transport"):
            expect(page.locator(part)).to_be_in_viewport(ratio=0.99)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_an_unfinished_episode_shows_its_pictures_pixel_for_pixel(page, site, results):
    watch(page, site, results, model="pictures")
    page.get_by_role("button", name="unfinished").click()
    expect(page.locator("#position")).to_contain_text("Episode 1, step 1 ")
    for pixels in odd_pictures():
        assert np.array_equal(picture_in(page), pixels)
        page.keyboard.press("ArrowRight")
    expect(page.locator("#position")).to_contain_text("where it stopped")
    expect(page.locator("#observation")).to_contain_text("file is missing")
    expect(page.locator("#details")).to_contain_text("counts in no score")


def test_the_filter_matches_whole_numbers_and_holds_after_back(page):
    page.get_by_role("link", name="All runs").click()
    rows, box = page.locator("#runs tbody tr:visible"), page.locator(".filter").first
    box.fill("nothing like this")
    expect(page.locator(".no-match").first).to_contain_text("No row matches")
    box.fill("64 shots")
    expect(rows).to_have_count(1)
    box.fill("ASCII 4 shots")
    expect(rows).to_have_text([re.compile(r"\b4 shots")])
    rows.locator("a[href^=player]").click()
    expect(page.locator("#position")).to_be_visible()
    page.go_back()
    expect(box).to_have_value("ASCII 4 shots")
    expect(rows).to_have_count(1)


def test_replies_and_notes_stay_text(page, site, results):
    watch(page, site, results, model=HOSTILE)
    markup = HOSTILE.partition("\x1b")[0]
    for part in (".reply", ".why", "#observation", ".proposals .chosen", "#run"):
        expect(page.locator(part)).to_contain_text(markup + "\\u001b[2J\\u202e")
    for words in ("Walk to the target.", "A maze.", "json\nNaN", "-0.5"):
        expect(page.locator("#details")).to_contain_text(words)
    expect(page.locator(".proposals tbody tr").last).to_contain_text("illegal")
    expect(page.locator("#message")).to_contain_text("incomplete")
    expect(page.locator("img")).to_have_count(0)
    page.get_by_role("link", name="All runs").click()
    expect(page.locator("#runs")).to_contain_text(markup + "\\x1b[2J\\u202e\\ud800")
    expect(page.locator("img")).to_have_count(0)


def test_runs_can_be_sorted_and_skipped_ones_give_their_reason(page):
    page.get_by_role("link", name="1 skipped").click()
    expect(page.locator("main")).to_contain_text("shots=5000 is more than the 1000 demonstrations")
    page.locator("#runs th", has_text="Score").click()
    cells = page.locator("#runs .strong").all_inner_texts()
    scores = [float(cell.replace("\N{MINUS SIGN}", "-")) for cell in cells]
    assert scores == sorted(scores)
    assert scores[0] < 0 < scores[-1]

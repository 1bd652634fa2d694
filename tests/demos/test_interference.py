"""Scripted players with one planted cause each, through the real `experiment=interference`."""

import csv
import random
import re
from collections import Counter
from dataclasses import replace
from typing import get_args

import pytest

import lmact
from benchmarks.interference import (
    ACTIONS,
    FEW,
    MANY,
    STEPS,
    TESTS_ON_A_PAGE,
    Context,
    is_set_off,
    named,
    planted_action,
    simulate,
)
from lmact.prices.tokens import estimate_tokens
from lmact.reporting.findings import finding_sentences, findings
from lmact.reporting.grouping import group_runs
from lmact.results.folder import RunFolder
from lmact.results.interference import Cause, Interference
from lmact.results.samples import Sample
from tests.support.jobs import planned
from tests.support.running import quiet

SETTING = f"experiment=interference task=cue shots={FEW} demos.pad_to_shots={MANY}"
STEP = re.compile(r"Observation: (\w+) Action: (\w+)")
TOKENS_OF_A_DEMONSTRATION = estimate_tokens("Observation: dax Action: up\n" * STEPS)


def player(cause):
    def answer(messages):
        text = messages[0]["content"].partition("\n\n")[2]
        shown, _, own = text.partition("Your own episode so far")
        steps, played = STEP.findall(shown), STEP.findall(own)
        context = Context(
            length=estimate_tokens(shown) / TOKENS_OF_A_DEMONSTRATION,
            distance=estimate_tokens(shown[STEP.search(shown).start() :])
            / TOKENS_OF_A_DEMONSTRATION,
            # Tic-tac-toe's steps are five times as long.
            episodes=(len(steps) + 5 * shown.count("Observation:\n")) / STEPS,
            own_episodes=len(steps) / STEPS,
            different_episodes=len({each for each in shown.split("\n\n") if STEP.match(each)}),
        )
        cue, rng = re.findall(r"Observation: (\w+)", own)[-1], random.Random(text)
        commonest = Counter(action for _, action in steps).most_common(1)[0][0]
        action = planted_action(cause, commonest, played[-1][1] if played else None, rng)
        return (is_set_off(cause, context) and action) or dict(steps).get(cue, ACTIONS[0])

    return lmact.Model.from_function(answer, name="scripted", thread_safe=False)


def play(folder, cause, episodes=24):
    words = [*SETTING.split(), *quiet(folder)]
    return lmact.sweep(words, model=player(cause), episodes=episodes)


def headline(runs):
    (task,) = group_runs(runs)
    (found,) = (each for each in findings(task) if each.question == "interference")
    return found


@pytest.mark.slow
@pytest.mark.parametrize("cause", get_args(Cause))
def test_the_planted_cause_is_named_alone(tmp_path, cause):
    drop = headline(play(tmp_path, cause))
    assert (drop.verdict, drop.experiment.causes) == ("worse", [cause])
    assert drop.effect.tests == TESTS_ON_A_PAGE


@pytest.mark.slow
def test_without_a_drop_nothing_is_explained(tmp_path):
    runs = play(tmp_path, None, episodes=8)
    assert [run["status"] for run in runs] == ["complete"] * 9
    sentences = finding_sentences(runs)
    assert "so there is no drop to explain" in sentences[0]
    assert not any("of the drop" in each for each in sentences)
    # All arms are paired, and the plain ones are those of any other sweep.
    assert len({tuple(e.steps[0].observation for e in run.episodes) for run in runs}) == 1
    plain = lmact.evaluate(quiet(tmp_path), task="cue", model=player(None), shots=MANY, episodes=8)
    assert plain["folder"] == runs[1]["folder"]
    lengths = [run["tokens"]["input"] for run in (runs[1], *runs[4:])]
    assert lengths == pytest.approx([lengths[0]] * 6, rel=0.02)


def test_a_diagnosis_from_before_the_commonest_action_is_made_again(tmp_path):
    setting = {"task": "cue", "model": "nearest", "shots": 2, "episodes": 2}
    first = lmact.evaluate(quiet(tmp_path), **setting)
    folder = RunFolder(first.folder)
    folder.write_diagnosis({n: [{"copied_nearest": 1.0}] * STEPS for n in range(2)})
    assert lmact.evaluate(quiet(tmp_path), **setting)["diagnosis"] == first["diagnosis"]
    assert 0.25 <= first["diagnosis"]["demonstrated_commonest"] < 1


@pytest.mark.slow
def test_the_report_has_the_finding_its_figure_and_a_row_for_each_arm(tmp_path):
    play(tmp_path, "distance")
    page = lmact.report(tmp_path)
    assert "the cause is the distance to the demonstrations" in page.read_text()
    assert len([*page.parent.rglob("*interference*.png")]) == 1
    with (page.parent / "findings.csv").open(encoding="utf-8-sig") as file:
        rows = {row["question"]: row for row in csv.DictReader(file)}
    after, before = rows["interference.after"], rows["interference.before"]
    assert 0 < float(after["low"]) < 1 < float(after["high"])
    assert after["verdict"] == "worse" and "gets worse with text after" in after["sentence"]
    assert float(before["estimate"]) == 0 and before["verdict"] == "unclear"
    assert {"interference.commonest_action", "interference.own_actions"} < rows.keys()
    assert "demos.pad_to_shots" not in rows


@pytest.mark.slow
def test_the_plan_prices_each_padded_arm_like_the_many_shots():
    few, many, _, _, *padded = planned(SETTING, "model=gpt-4o episodes=3")
    costs = [job.plan.cost.input_uncached for job in padded]
    assert costs == pytest.approx([many.plan.cost.input_uncached] * 5, rel=0.03)
    assert few.plan.cost.input_uncached < 0.6 * costs[0]


def test_the_shares_intervals_hold_the_true_shares():
    rng = random.Random(0)
    runs = [simulate("distance", 0.5, rng, graded=False) for _ in range(20)]
    for arm, true in (("before", 0), ("after", 1), ("many_without_history", 1)):
        assert sum(e.shares[arm].low < true < e.shares[arm].high for e in runs) >= 19
    assert sum(named(each) == ["distance"] for each in runs) >= 17


def scores(wins, played=100):
    own = {(0, n): float(n < wins) for n in range(played)}
    return Sample(own, score_range=(0, 1), failed=frozenset((0, n) for n in range(played, 100)))


def test_failed_episodes_and_one_draw_leave_the_cause_open():
    arms = {"few": scores(90), "many": scores(40), "before": scores(40)}
    assert Interference(arms, {}).causes == ["length"]
    assert Interference({**arms, "before": scores(40, played=98)}, {}).causes == ["length"]
    # The 40 episodes that failed might all have been won.
    assert Interference({**arms, "before": scores(40, played=60)}, {}).causes == []
    drawn_once = {arm: replace(each, one_draw=True) for arm, each in arms.items()}
    assert Interference(drawn_once, {}).causes == []

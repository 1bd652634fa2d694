"""Decision trees as hidden rules, and the exact posterior over them."""

import json
import random
from itertools import permutations, product

import numpy as np
import pytest

import lmact
from lmact.tasks.cue import Cue
from lmact.tasks.cue.rules import ACTIONS, rules_of
from lmact.tasks.cue.trees import Trees
from tests.support.running import evaluate, sweep

ORDERS = list(permutations(range(4)))


def evidence_about(trees, seed, count):
    """Some of it is about wrong answers, and some of it is false."""
    rng = random.Random(seed)
    tree, evidence = trees.draw(rng), []
    for cue in rng.choices([*trees.cues], k=count):
        action, right = rng.randrange(4), ACTIONS.index(trees.answer(tree, cue))
        shown = (cue, right, True) if rng.random() < 0.7 else (cue, action, rng.random() < 0.2)
        evidence.append(shown)
    return evidence


@pytest.mark.parametrize(("depth", "attributes"), [(1, 2), (2, 4), (5, 8)])
def test_a_tree_conforms_and_is_evaluated_on_unseen_objects(depth, attributes):
    task = Cue(rule="tree", depth=depth, attributes=attributes)
    lmact.check_task(task)
    shown, asked = (
        {cue for start in starts for cue in start.split(", ")}
        for starts in (task.pool_starts(), task.evaluation_starts())
    )
    assert shown and asked and shown.isdisjoint(asked)


def test_every_action_is_right_for_a_quarter_of_the_objects():
    trees = Trees(3, 5)
    tree = trees.draw(random.Random(0))
    answers = [trees.answer(tree, cue) for cue in trees.cues]
    assert [answers.count(action) for action in ACTIONS] == [256] * 4
    assert {trees.answer(text, "wood 1 solid red circle") for text in ("", "[]", "{}")} == {None}
    assert len(json.loads(tree)) == 1


@pytest.mark.parametrize("count", [0, 2, 9])
def test_at_depth_one_the_posterior_is_that_of_the_attribute_rules(count):
    evidence = evidence_about(trees := Trees(1, 4), count, count)
    ours, table = trees.posterior(evidence), rules_of("attribute").posterior(evidence)
    for cue in [*trees.cues][::17]:
        assert ours(cue) == pytest.approx(table(cue), abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_at_depth_two_the_posterior_is_the_count_over_all_trees(seed):
    evidence = evidence_about(trees := Trees(2, 3), seed, 14)
    asked = random.Random(seed).choice([*trees.cues])
    counts, answers = [], []
    for root in range(3):
        subtrees = list(product({0, 1, 2} - {root}, ORDERS))
        wrong = np.zeros((4, len(subtrees)), np.int8)
        for (cue, action, right), (at, (tested, order)) in product(evidence, enumerate(subtrees)):
            code = trees.cues[cue]
            wrong[code[root], at] += (order[code[tested]] == action) != right
        code = trees.cues[asked]
        counts.append(sum(np.ix_(*np.roll(wrong, -code[root], axis=0))).reshape(len(subtrees), -1))
        answers += [order[code[tested]] for tested, order in subtrees]
    counts = np.concatenate(counts)
    votes = np.bincount(answers, (counts == counts.min()).sum(axis=1), 4)
    assert trees.posterior(evidence)(asked) == pytest.approx(votes / votes.sum(), abs=1e-6)


def test_ideal_learns_a_tree_that_nearest_does_not(tmp_path):
    words = "task=cue task.rule=tree task.depth=3 task.attributes=7 shots=48 episodes=6"
    ideal, nearest = sweep(tmp_path, words, "model=ideal,nearest")
    assert ideal["score_mean"] > 0.85 and nearest["score_mean"] < 0.7
    assert ideal["diagnosis"]["agrees_with_ideal"] == 1


def test_a_tree_that_tests_every_attribute_is_skipped(tmp_path):
    summary = evaluate(tmp_path, "task=cue task.rule=tree task.depth=4")
    assert summary["status"] == "skipped" and "task.attributes=5" in summary["reason"]


def test_the_size_of_trees_changes_no_other_rule():
    assert Cue(rule="pair", depth=3).identity() == {"name": "cue", "rule": "pair", "version": 1}

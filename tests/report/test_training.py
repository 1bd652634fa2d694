"""What the report says of an adapter."""

from lmact.reporting.findings import answers, findings
from lmact.reporting.grouping import group_runs
from lmact.results.loading import load_results
from tests.report.made_up import store_run

HIGH, LOW = [1.0, 0.75] * 10, [0.25, 0.5, 0.0, 0.25] * 5


def tasks(root, seen):
    """`seen` holds, by task, what a run with an adapter has in its summary."""
    summaries = load_results(root)
    for each in summaries:
        if "adapter" in each["identity"]["model"] and each["task"] in seen:
            each.update(training={"seen": seen[each["task"]]}, one_draw=False)
    return group_runs(summaries)


def sentences(root, seen):
    return {
        each.question: f"{each.claim}: {each.evidence}"
        for task in tasks(root, seen)
        for each in findings(task)
    }


def test_it_says_what_training_changed_and_whether_it_carried_over(tmp_path):
    adapter = {"model.adapter": "mine"}
    for task, score in (("cue", HIGH), ("bandit", LOW)):
        store_run(tmp_path, LOW, task=task, shots=8)
        store_run(tmp_path, score, task=task, shots=8, variant=adapter)
    store_run(tmp_path, LOW, task="cue", shots=8, variant=adapter | {"demos.shuffle_actions": True})
    store_run(tmp_path, [0.5] * 20, task="cue", variant=adapter)
    store_run(tmp_path, HIGH, task="cue", shots=8, variant=adapter | {"demos.noise": 0.5})
    seen = {
        "cue": {"task": True, "rules": False, "starts": False},
        "bandit": {"task": False, "rules": None, "starts": True},
    }
    said = sentences(tmp_path, seen)
    assert said["training"].startswith("gains from its training: +0.6")
    assert said["training"].endswith(
        "from 0.25 to 0.88. In training: task seen, rules not seen, starts not seen. It scores "
        "0.50 with no shots or trials, 0.25 with shuffled actions"
    )
    assert said["carry_over"].startswith("shows no clear sign of carrying its training over")
    assert said["carry_over"].endswith("In training: task not seen, starts seen")
    # The first page shows one answer to a question, so neither may hide the other.
    bandit, cue = sorted(tasks(tmp_path, seen), key=lambda task: task.title)
    assert [each.heading for each in answers(bandit)] == ["Did the training carry over?"]
    assert next(iter(answers(cue))).heading == "What did training change?"


def test_of_another_trainers_adapter_nothing_is_claimed(tmp_path):
    store_run(tmp_path, HIGH)
    store_run(tmp_path, LOW, variant={"model.adapter": "theirs"})
    said = sentences(tmp_path, {})["training"]
    assert said.startswith("is harmed by its training") and said.endswith("is not recorded")

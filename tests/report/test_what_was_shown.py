"""What a run records of its demonstrations for the report."""

from lmact.reporting.findings import findings
from tests.report.made_up import tasks_in
from tests.support.provider import Provider
from tests.support.running import evaluate, gpt, sweep


def test_starts_inside_a_demonstration_are_found_and_set_apart(tmp_path):
    _, run = sweep(tmp_path, "task=grid_world model=nearest shots=0,512 episodes=12")
    (task,) = tasks_in(tmp_path)
    seen = task.settings[-1].starts_in_demonstrations
    assert 0 < len(seen) == round(12 * run["diagnosis"]["start_in_demonstration"]) < 12
    assert all(run["scores"][episode] == 1 for _, episode in seen)
    assert findings(task)[0].effect.episodes == 12 - len(seen)


def test_retrieval_notes_the_steps_that_it_showed(tmp_path):
    with Provider(lambda seen: "up") as provider:
        setting = "task=grid_world method=retrieval method.k=2 shots=4 episodes=1 max_steps=2"
        run = evaluate(tmp_path, setting, gpt(provider))
    for move in tasks_in(tmp_path)[0].runs[0].folder.journal(0).moves:
        prompt = str(run.messages(episode=0, step=move.step))
        assert [note.splitlines()[0] in prompt for note in move.notes["retrieved"]] == [True] * 2

"""`demos.filler`: its length, its place, its content and what it cannot be used with."""

import random
import re
import zlib
from itertools import islice

import pytest

import lmact
from lmact.core import digest
from lmact.demos.prose import paragraphs
from lmact.prices.tokens import estimate_tokens
from lmact.prompts.padding import other_task
from lmact.run.dry_run import DryRun
from lmact.tasks.cue.objects import ATTRIBUTES
from lmact.tasks.cue.rules import ACTIONS, WORDS
from tests.support.jobs import sized_jobs, specs
from tests.support.running import quiet

STEP = re.compile(r"Observation: (\w+) Action: (\w+)\n")


def say_up(messages):
    return "up"


def run(folder, *words, model=None):
    settings = ["task=cue", "shots=3", "episodes=2", *quiet(folder), *" ".join(words).split()]
    return lmact.evaluate(settings, model=model or lmact.Model.from_function(say_up))


def prompt(result, episode=0):
    return "".join(each["content"] for each in result.messages(episode=episode, step=0))


@pytest.mark.parametrize("at", ["before", "between", "after"])
@pytest.mark.parametrize(
    ("kind", "slack"), [("text", 2), ("other_task", 25), ("other_rule", 4), ("repeat", 4)]
)
def test_the_padding_has_its_length_and_place_and_changes_nothing_else(tmp_path, kind, slack, at):
    plain = prompt(run(tmp_path))
    padded = prompt(
        run(tmp_path, f"demos.filler=900 demos.filler_kind={kind} demos.filler_at={at}")
    )
    assert estimate_tokens(padded) - estimate_tokens(plain) == pytest.approx(900, abs=slack)
    preamble, *shown, heading, rest = (re.escape(f"{each}\n\n") for each in plain.split("\n\n", 4))
    shown = [*shown[:2], shown[2]] if len(shown) == 3 else [*shown, heading]
    places = {"before": [0], "between": [1, 2], "after": [3]}[at]
    gaps = [".+" * (place in places) for place in range(4)]
    between = "".join(gap + each for gap, each in zip(gaps, [*shown, ""], strict=True))
    assert re.fullmatch(preamble + between + rest[: -len(re.escape("\n\n"))], padded, re.DOTALL)


def test_padding_is_seeded_and_follows_the_draw(tmp_path):
    def opening(result, episode):
        return prompt(result, episode).partition("Observation")[0]

    setting = "task=grid_world max_steps=1 demos.filler=200"
    first, again = run(tmp_path / "a", setting), run(tmp_path / "b", setting)
    assert opening(first, 0) == opening(again, 0) != opening(first, 1)
    assert opening(run(tmp_path, setting, "seed=1"), 0) != opening(first, 0)
    shared = run(tmp_path, setting, "demos.resample=false")
    assert prompt(shared, 0).partition("Your own")[0] == prompt(shared, 1).partition("Your own")[0]


@pytest.mark.slow
def test_padding_lies_in_the_cached_part_and_is_counted_by_the_models_tokenizer():
    jobs = sized_jobs("task=cue model=gpt-4o shots=2 episodes=2 demos.filler=0,5000")
    plain, padded = (DryRun(job.spec).requests(0, 2)["agent"] for job in jobs)
    assert len({each.prompt.frozen for each in padded}) == 1
    assert [e.prompt.tail.digest for e in padded] == [e.prompt.tail.digest for e in plain]
    count = jobs[0].spec.padded_model.count_tokens
    assert count(padded[0].prompt) - count(plain[0].prompt) == pytest.approx(5000, abs=3)


def test_another_rule_is_one_rule_and_never_the_episodes(tmp_path):
    result = run(tmp_path, "shots=0 episodes=6 demos.filler=400 demos.filler_kind=other_rule")
    plain = run(tmp_path, "shots=20 episodes=6")
    for episode in range(6):
        other, own = ({*STEP.findall(prompt(each, episode))} for each in (result, plain))
        assert len(other) == len(own) == len(WORDS) and other != own


@pytest.mark.parametrize(
    ("task", "other"),
    [("grid_world", "tic_tac_toe"), ("tic_tac_toe", "grid_world"), ("chess", "grid_world")],
)
def test_another_task_shares_no_action(task, other):
    assert other_task(lmact.make_task(task)).name == other


@pytest.mark.slow
def test_the_prose_is_varied_fixed_and_names_nothing_of_a_task():
    text = " ".join(islice(paragraphs(random.Random(0)), 11_000))
    sentences = text.split(". ")
    assert estimate_tokens(text) > 1_000_000 and len({*sentences}) > 0.99 * len(sentences)
    assert len(zlib.compress(text.encode())) > len(text) / 7
    named = {*ACTIONS, *WORDS, *(value for each in ATTRIBUTES.values() for value in each)}
    assert named.isdisjoint(re.findall(r"\w+", text.lower())) and not re.search(r"\d", text)
    # Other words would change the prompts of stored runs.
    assert digest(text) == "2f42b0a0b47450c26cd94dde"
    assert "baker" in text
    assert "baker" not in " ".join(islice(paragraphs(random.Random(0), ["Baker"]), 200))


def test_no_padding_is_the_plain_run_whatever_its_kind():
    plain, idle, padded = (
        specs("task=cue model=gpt-4o shots=2", words)[0].folder
        for words in ("", "demos.filler_kind=other_task demos.filler_at=after", "demos.filler=9")
    )
    assert plain == idle != padded


class Small(lmact.Model):
    def answer(self, messages):
        return "up"

    def why_too_large(self, size):
        return f"{size.tokens} tokens are over 500" if size.tokens > 500 else None


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("demos.filler=10000000", "demos.filler=10000000 cannot fit: 10000000 tokens are over"),
        ("demos.filler=480", "with the padding, "),
        ("demos.pad_to_shots=900", "demos.pad_to_shots=900 cannot fit: at shots=16"),
        ("demos.pad_to_shots=3", "no more than shots=3"),
        ("demos.pad_to_shots=5000", "more than the"),
        ("demos.filler=9 demos.filler_at=between shots=1", "at least 2 shots"),
        ("demos.filler=9 demos.filler_kind=repeat shots=0", "a demonstration to repeat"),
        ("demos.filler=9 demos.filler_kind=other_rule task=tic_tac_toe", "another hidden rule"),
        ("demos.filler=9 method=retrieval", "all the demonstrations in its prompt"),
    ],
)
def test_padding_that_cannot_be_shown_is_skipped_with_the_reason(tmp_path, words, reason):
    result = run(tmp_path, words, model=Small())
    assert result["status"] == "skipped" and reason in result["reason"] and not result["calls"]


def test_the_most_shots_leave_room_for_the_padding(tmp_path):
    plain, padded = (
        run(tmp_path, "shots=max", f"demos.filler={n}", model=Small()) for n in (0, 200)
    )
    assert padded["status"] == "complete" and 0 < padded["shots"] < plain["shots"]


def test_in_the_chat_layout_padded_episodes_are_turns_too(tmp_path):
    result = run(tmp_path, "prompt.layout=chat demos.filler=600 demos.filler_kind=other_task")
    messages = result.messages(episode=0, step=0)
    assert re.fullmatch("[abc][123]", messages[1]["content"])
    assert [each["role"] for each in messages[:-1]] == ["user", "assistant"] * (len(messages) // 2)

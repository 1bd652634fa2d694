"""A changed snapshot changes every run's identity. LMACT_UPDATE_SNAPSHOTS=1 writes them anew."""

import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import lmact
from lmact.core import Demonstration, Image, Prompt, Step
from lmact.prompts.builder import PromptBuilder
from lmact.prompts.replies import read_action
from lmact.prompts.templates import fill
from lmact.tasks.actions import BoxActions, ListedActions
from tests.support.jobs import specs
from tests.support.running import evaluate

SNAPSHOTS = Path(__file__).parents[1] / "data" / "prompts"
CASES = {
    "zero_shots_plain": ("task=grid_world", 0),
    "zero_shots_cot_legal": ("task=grid_world prompt=cot_legal", 0),
    "coords_plain": ("task=grid_world", 2),
    "coords_no_past_actions": ("task=grid_world prompt.past_actions=false", 2),
    "coords_rules_and_rewards": ("task=grid_world prompt.rules=true prompt.rewards=true", 1),
    "ascii_cot": ("task=tic_tac_toe prompt=cot", 2),
    "image_legal": ("task=tic_tac_toe modality=image prompt=legal", 1),
    "dict_legal": ("task=cheetah prompt=legal", 1),
    "fen_plain": ("task=chess", 1),
    "pgn_plain": ("task=chess modality=pgn", 1),
}


def prompt_for(overrides, shots):
    (settings,) = specs(overrides)
    task = settings.task
    modality = task.resolve_modality(settings.modality)
    builder = PromptBuilder(settings.prompt, task.modalities[modality], task.rules)

    def seen(name):
        return Image(name, 1, 1, b"") if modality == "image" else f"<{name}>"

    shown = [
        Demonstration(
            "", (Step(seen(f"demo{n}a"), "one", 0.0), Step(seen(f"demo{n}b"), "two", 1.0))
        )
        for n in range(shots)
    ]
    legal = ListedActions(["one", "two"]) if task.lists_actions else BoxActions((-1,) * 6, (1,) * 6)
    return Prompt(
        frozen=builder.frozen(shown),
        history=(builder.separator, builder.past_step(Step(seen("past"), "two", 0.25))),
        tail=builder.tail(seen("now"), legal, few_shot=bool(shots)),
    )


@pytest.mark.parametrize("name", CASES)
def test_snapshot(name):
    text, path = prompt_for(*CASES[name]).text(), SNAPSHOTS / f"{name}.txt"
    if os.environ.get("LMACT_UPDATE_SNAPSHOTS"):
        path.write_text(text)
    assert text == path.read_text()
    assert ("expert" in text) == bool(CASES[name][1])


@pytest.mark.parametrize(
    ("reply", "action"),
    [
        ("  left\n", "left"),
        ("Left.", "Left."),
        ("Reasoning: go on\nAction: up ", "up"),
        ("Action: up\nNo, wait.\nAction:down", "down"),
        ("Action: up\nbecause", "up\nbecause"),
        ("action: up", "action: up"),
        ("**Action:** up", "** up"),
        ("Action:", ""),
    ],
)
def test_replies_are_read_strictly(reply, action):
    assert read_action(reply) == action


@given(st.text(), st.text().filter(lambda text: "Action:" not in text))
def test_the_action_is_whatever_follows_the_last_marker(reasoning, action):
    assert read_action(f"{reasoning}Action:{action}") == read_action(action) == action.strip()


@given(st.text())
def test_a_value_is_never_read_as_a_template(value):
    assert "".join(fill("{a} {'b': 1} {c}", a=value + "{a}")) == f"{value}{{a}} {{'b': 1}} {{c}}"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("task=grid_world prompt.wording.after_lone_observation=|", "<now> |\nChoose"),
        (
            "task=grid_world prompt.past_actions=false prompt.wording.after_lone_observation=|",
            "<past> |Observation",
        ),
        ("task=grid_world prompt=legal prompt.wording.answer_legal=Go.", "given there.Go."),
        (
            "task=cheetah prompt=legal prompt.wording.number_list='{count}:{low}..{high}'",
            "Legal actions: 6:-1..1\n",
        ),
    ],
)
def test_the_optional_templates_replace_what_is_otherwise_fixed(words, expected):
    assert expected in prompt_for(words, 1).text()


def test_a_users_wording_must_keep_its_slots(tmp_path):
    with pytest.raises(
        lmact.LmactError, match=r"prompt\.wording\.action needs the slot \{action\}"
    ):
        evaluate(tmp_path, "prompt.wording.action=Move")

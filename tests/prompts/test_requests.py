"""`PromptBuilder.request` in each layout, and the models that cannot take one."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest
import yaml

from lmact.core import Demonstration, Passage, Prompt, Step
from lmact.errors import ImpossibleSetting, LmactError
from lmact.models.api import ApiModel
from lmact.prompts.builder import PromptBuilder, PromptSettings
from lmact.tasks.actions import ListedActions
from tests.support.provider import Provider
from tests.support.running import ROOT, evaluate, walk_to_target

WORDING = yaml.safe_load((ROOT / "conf/prompt/wording/default.yaml").read_text())
CHAT = ApiModel(name="chat", id="chat", provider="hosted_vllm")
BASE = replace(CHAT, transcript=True)
LEGAL = ListedActions(["up", "down"])
DEMO = Demonstration("", (Step("a", "up", 0.0), Step("b", "down", 1.0)))
PAST = (Step("c", "down", 0.0), Step("d", "up", 0.0))


def builder(layout="inline", /, **settings):
    return PromptBuilder(PromptSettings(**{"wording": WORDING} | settings), layout, "Win.")


def prompt(prompts, model=CHAT, **shown):
    shown = {"demonstrations": [DEMO], "history": PAST[:1]} | shown
    return prompts.request(model, "now", LEGAL, **shown).prompt


def test_a_transcript_holds_nothing_but_steps_and_stops_where_the_action_begins():
    assert prompt(builder(), BASE).text() == (
        "Observation: a Action: up\nObservation: b Action: down\n\n"
        "Observation: c Action: down\nObservation: now Action: "
    )
    assert prompt(builder("block", rules=True), BASE, demonstrations=[], notes="Go up.").text() == (
        "The rules: Win.\n\nGo up.\n\nObservation:\nc\nAction: down\nObservation:\nnow\nAction: "
    )


def test_turns_hold_the_observations_and_the_actions():
    chat = prompt(builder(layout="chat", system="Play.", rewards=True))
    assert [(role, "".join(parts)) for role, parts in chat.turns()] == [
        ("system", "Play."),
        ("user", f"{WORDING['preamble_few_shot']}Observation: a"),
        ("assistant", "up"),
        ("user", "Reward: 0\nObservation: b"),
        ("assistant", "down"),
        ("user", "Reward: 1\nThat episode is over.\n\nYour own episode so far:\n\nObservation: c"),
        ("assistant", "down"),
        ("user", "Reward: 0\n" + "".join(prompt(builder()).tail.parts)),
    ]
    assert chat.text().startswith("[system]\nPlay.\n\n[user]\nYou are")
    assert (
        "[assistant]\nAction: up\n" in prompt(builder(layout="chat", chain_of_thought=True)).text()
    )


def test_who_says_a_text_is_part_of_its_digest():
    (preamble, *_) = prompt(builder(system="Play.")).frozen
    assert preamble.digest != Passage(tuple(map(str, preamble.parts))).digest


def test_a_request_is_the_prompt_that_the_released_pieces_make():
    prompts = builder(layout="chat", system="Play.")
    history = (prompts.separator, prompts.past_step(PAST[0]))
    tail = prompts.tail("now", LEGAL, few_shot=True)
    by_hand = Prompt(frozen=prompts.frozen([DEMO]), history=history, tail=tail)
    assert by_hand.turns() == prompt(prompts).turns()


@pytest.mark.parametrize(("model", "layout"), [(CHAT, "single"), (CHAT, "chat"), (BASE, "single")])
def test_only_what_a_later_request_repeats_is_offered_to_caches(model, layout):
    prompts = builder(layout=layout)
    first, second = (prompt(prompts, model, history=PAST[:n], notes="Go up.") for n in (1, 2))
    assert (second.frozen, second.history[:-1]) == (first.frozen, first.history)
    mixed = prompt(prompts, model, demonstrations=[DEMO, Step("e", "up")], notes="Go up.")
    assert (mixed.frozen, mixed.history) == (first.frozen, ())
    assert mixed.tail.parts[0].startswith("Observation: e")
    recent = prompt(prompts, model, history=PAST, history_limit=1)
    assert recent.text() == prompt(prompts, model, history=PAST[1:]).text()
    assert recent.history == ()


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"system": "Play."}, "prompt.system"),
        ({"layout": "chat"}, "prompt.layout"),
        ({"chain_of_thought": True}, "prompt.chain_of_thought"),
        ({"legal_actions": True}, "prompt.legal_actions"),
        ({"wording": WORDING | {"action": "<{action}>\n"}}, "prompt.wording.action"),
    ],
)
def test_what_a_transcript_has_no_place_for_is_named(settings, key):
    with pytest.raises(ImpossibleSetting, match=f"transcript.*{key}"):
        prompt(builder(**settings), BASE)


@dataclass(frozen=True, kw_only=True)
class OwnClient(ApiModel):
    def connect(self):
        return SimpleNamespace()


@pytest.mark.parametrize("settings", [{"system": "Play."}, {"layout": "chat"}])
def test_a_model_with_a_client_of_its_own_gets_no_roles_unless_it_says_so(settings):
    with pytest.raises(ImpossibleSetting, match="own takes no"):
        prompt(builder(**settings), OwnClient(name="own", id="own", provider="hosted_vllm"))


def test_an_empty_system_message_is_refused():
    with pytest.raises(LmactError, match=r"prompt\.system is empty"):
        builder(system=" ")


def test_the_swarm_honours_or_skips_each_setting(tmp_path):
    with Provider(lambda seen: f"`{walk_to_target(seen)}`") as provider:
        swarm = (
            "task=grid_world episodes=1 model=lookalike model@model.player=vllm model.player.id=x "
            f"model.player.api_base={provider.url} model.players=1 model.coached=false"
        )
        played = evaluate(tmp_path, swarm, "prompt.system=Play prompt.reading=lenient")
        for setting in ("prompt.layout=chat", "model.player.transcript=true"):
            assert "model=lookalike" in evaluate(tmp_path, swarm, setting)["reason"]
    assert (played["scores"], played["illegal_replies"]) == ([1], 0)
    assert {seen.turns[0] for seen in provider.seen} == {("system", "Play")}

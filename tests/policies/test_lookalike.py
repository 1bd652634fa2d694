"""One episode of the swarm against scripted replies, and its settings."""

import asyncio
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmact.core import Demonstration, Reply, Step
from lmact.errors import ImpossibleSetting, LmactError
from lmact.policies.base import Briefing, Turn
from lmact.policies.lookalike.verdicts import Verdict, read_verdicts
from lmact.prompts.builder import PromptBuilder
from lmact.tasks.actions import ListedActions
from tests.support.api_models import picture
from tests.support.jobs import specs

PLAYERS = {"player0": "left", "player1": "up", "player2": "Jump!", "player3": "up"}


def settings(words=""):
    return specs("task=grid_world model=lookalike", words)[0]


def play(words="", *, steps=1, shots=0, modality="coords", **replies):
    """The decisions, and each role's requests."""
    chosen, requests = settings(words), {}

    async def ask(role, request, *, shared=False):
        assert shared == (role == "outline")
        requests.setdefault(role, []).append(request)
        return Reply(text={**PLAYERS, "coach": "", **replies}[role])

    async def episode():
        briefing = Briefing(
            task=chosen.task,
            modality=modality,
            demonstrations=[Demonstration("0", (Step("shown place", "down"),))] * shots,
            prompts=PromptBuilder(chosen.prompt, "inline"),
            ask=ask,
            rng=random.Random(0),
        )
        act, history, decisions = chosen.policy.begin(briefing), [], []
        for step in range(steps):
            seen = picture(step) if modality == "image" else f"place {step}"
            legal = ListedActions(["up", "left"])
            turn = Turn(observation=seen, legal_actions=legal, history=history, expert_action=None)
            decisions.append(await act(turn))
            history = [*history, Step(seen, "left", 0.5)]
        return decisions

    return asyncio.run(episode()), requests


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        ("Verdict 1: -3 | too far", Verdict(-3, "too far")),
        ("- **verdict #1:** +4/5. Good\r", Verdict(4, "Good")),
        ("Verdict 1: \u22122.5 - a wall", Verdict(-2.5, "a wall")),
        ("Verdict 1: 0 | 2 steps left", Verdict(0, "2 steps left")),
        ("Verdict 1: 5\nOn second thought:\nVerdict 1: 1", Verdict(1, "")),
        *(
            (f"Verdict 1: {text}", None)
            for text in ("6", "4/10", "2-3", "2,5", "2 steps too far", "-5 to 5", "good", "nan", "")
        ),
        *((text, None) for text in ("1: 5", "Proposal 1: 5", "Verdict 11: 5", "5")),
    ],
)
def test_only_a_plain_verdict_is_read(line, verdict):
    assert read_verdicts(Reply(text=line), 1, "Verdict") == [verdict]


def test_a_number_that_may_be_cut_off_is_no_verdict():
    reply = Reply(text="Verdict 1: 2\nVerdict 2: 4", finish="length")
    assert read_verdicts(reply, 2, "Verdict") == [Verdict(2, ""), None]


@given(st.text("0123456789+-./|, e"))
def test_a_reward_is_in_range_and_was_written(text):
    (verdict,) = read_verdicts(Reply(text=f"Verdict 1: {text}"), 1, "Verdict")
    if verdict:
        assert -5 <= verdict.reward <= 5 and str(abs(int(verdict.reward))) in text


@pytest.mark.parametrize(
    ("coach", "words", "player", "unreadable"),
    [
        ("Verdict 1: 0\nVerdict 2: 4 | try right\nVerdict 3: -5", "", 1, 0),
        ("Verdict 1: 0\nVerdict 2: 0\nVerdict 3: 5", "", 2, 0),
        ("Verdict 1: 3\nVerdict 2: 3\nVerdict 3: 3", "", 0, 0),
        ("Verdict 1: 3\nVerdict 2: 3\nVerdict 3: 3", "model.temperatures=[1,1,1,0.5]", 3, 0),
        ("Verdict 2: -5", "", 1, 2),
        ("Action: right", "", 0, 3),
    ],
)
def test_the_best_judged_proposal_is_played(coach, words, player, unreadable):
    (decision,), _ = play(words, coach=coach)
    proposals = decision.notes["proposals"]
    assert decision.action == PLAYERS[f"player{player}"]
    assert [each["player"] for each in proposals if each["chosen"]] == [player]
    assert [each["legal"] for each in proposals] == [True, True, False, True]
    assert decision.counts == {"judged_proposals": 3, "unreadable_verdicts": unreadable}
    assert len({each["action"] for each in proposals if each["verdict"] is None}) == unreadable


def test_without_a_coach_the_most_proposed_action_is_played():
    (decision,), requests = play("model.coached=false", shots=1)
    assert decision.action == "up" and requests.keys() == PLAYERS.keys()
    assert [each[0].temperature for each in requests.values()] == [0, 0.333, 0.667, 1]


def test_only_the_coach_sees_the_demonstrations_and_its_outline():
    decisions, requests = play(steps=2, shots=1, outline="Head south.")
    assert [each.notes.get("outline") for each in decisions] == ["Head south.", None]
    for text, role in [("shown place", "outline"), ("Head south.", "coach")]:
        assert {name for name in requests if text in requests[name][-1].prompt.text()} == {role}


@pytest.mark.parametrize(("memory", "recalled"), [(0, []), (2, [1, 2]), ("null", [0, 1, 2])])
def test_all_players_recall_the_latest_proposals_and_verdicts(memory, recalled):
    _, requests = play(f"model.memory={memory}", steps=4, coach="Verdict 2: -4 | a wall")
    (text,) = {requests[role][-1].prompt.text() for role in PLAYERS}
    assert [step for step in range(3) if f"place {step} Action: left" in text] == recalled
    assert text.count("Proposed: up | the coach's reward: -4 a wall") == len(recalled)
    assert text.count("Proposed: Jump!\n") == len(recalled)
    for each in requests.values():
        before, after = each[-2].prompt, each[-1].prompt
        assert before.frozen == after.frozen
        assert before.history == after.history[: len(before.history)]


def test_a_player_that_takes_no_images_is_given_the_description():
    decisions, requests = play(
        "model.player.vision=false", steps=2, modality="image", describe="A red door."
    )
    assert decisions[1].notes["description"] == "A red door."
    text = requests["player0"][1].prompt.text()
    assert text.count("A red door.") == 2 and "<image" not in text
    assert requests["coach"][1].prompt.text().count("<image") == 2


def test_the_prompt_toggles_reach_players_and_coach():
    (first, _), requests = play(
        "prompt=cot_legal prompt.rewards=true", steps=2, player0="Reasoning: no.\nAction: up"
    )
    assert first.action == "up" and "Reasoning:" in requests["player0"][0].prompt.text()
    for role in ("player0", "coach"):
        text = requests[role][1].prompt.text()
        assert "Legal actions: up, left" in text and "Reward: 0.5" in text


def test_models_that_pick_by_likelihood_get_choices():
    _, requests = play(
        "model.player=smollm model.player.decoding=legal "
        "model.coach=smollm model.coach.decoding=legal"
    )
    assert requests["player0"][0].choices == ["up", "left"]
    choices = requests["coach"][0].choices
    read = {tuple(read_verdicts(Reply(text=text), 3, "Verdict")) for text in choices}
    assert len(read) == 8 and all(map(all, read))


@pytest.mark.parametrize(
    ("words", "modality", "message"),
    [
        ("prompt.rules=true", "coords", "always states the rules"),
        ("prompt.past_actions=false", "coords", "model.memory=0"),
        ("model.player.vision=false model.coached=false", "image", "no coach to describe"),
        ("model.coach.vision=false", "image", "vision model as model.coach"),
    ],
)
def test_what_cannot_be_played_is_skipped(words, modality, message):
    chosen = settings(words)
    with pytest.raises(ImpossibleSetting, match=message):
        chosen.policy.check_setting(chosen.task, modality, chosen.prompt)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("model.temperatures=[0,1]", "2 values for 4 players"),
        ("model.temperatures=[0,0,0,-1]", "model.temperatures=.* is not valid"),
        ("model.players=0", "model.players=0 is not valid"),
        ("model.wording.plaier=x", "Unknown key 'model.wording.plaier'"),
        ("model.wording.outline=x", "needs the slot {outline}"),
    ],
)
def test_bad_settings_are_named(words, message):
    with pytest.raises(LmactError, match=message):
        settings(words)


def test_keys_and_temperatures_are_checked_before_any_call(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-the-test")
    with pytest.raises(LmactError, match=r"model.coach=gemini-pro: .*GEMINI_API_KEY"):
        settings("model.player=gpt-4o").policy.check()
    settings("model.player=gpt-4o model.coached=false").policy.check()
    with pytest.raises(LmactError, match=r"temperature 0.0.*model.temperatures=own"):
        settings("model.player=gpt model.coached=false").policy.check()
    settings("model.player=gpt model.coached=false model.temperatures=own").policy.check()


def test_the_identity_is_of_what_can_change_a_result():
    def identity(words):
        return settings(words).policy.identity()

    alone = "model.players=1 model.coached=false"
    unused = "model.coach=gpt model.video=none.mp4 model.wording.coach=x model.temperatures=[0,1]"
    assert identity(alone) == identity(f"{alone} {unused}")
    changes = ("", "model.coach=gpt", "model.wording.coach=x", "model.temperatures=own", alone)
    assert len({str(identity(words)) for words in changes}) == len(changes)

"""Local models with a plain transcript, a system message and turns."""

import pytest

from lmact.core import AssistantText, Passage, Prompt, SystemText
from lmact.models.local import client as local_client
from tests.support.extras import needs
from tests.support.local_models import (
    SMOLLM,
    ask,
    local,
    plain_image,
    plain_logits,
    prompt_of,
    read,
    save_text_model,
    save_vision_model,
    torch,
)
from tests.support.running import evaluate

TRANSCRIPT = prompt_of("b Action: ", frozen=["a Action: up\n\n"])
EXCHANGE = Passage(("Observation: 1", AssistantText("up")))


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_text_model(tmp_path_factory.mktemp("base"), template=None)


def dialogue(steps, exchange=EXCHANGE):
    frozen = (Passage((SystemText("Play <end>."), "Look.\n")),)
    return Prompt(frozen=frozen, history=(exchange,) * steps, tail=Passage(("Observation: 2",)))


@pytest.mark.slow
def test_legal_actions_are_scored_as_the_rest_of_the_line(base, monkeypatch):
    scores, score = [], local_client.read_and_score
    monkeypatch.setattr(
        local_client, "read_and_score", lambda *given: scores.extend(score(*given)) or scores
    )
    client, choices = local(base, decoding="legal").connect(), ["up", "upfire", "down"]
    reply = ask(client, TRANSCRIPT, choices=choices)
    whole = []
    for choice in choices:
        tokens = client._chat._tokenizer(f"{TRANSCRIPT.text()}{choice}\n")["input_ids"]
        chances = plain_logits(client, tokens).log_softmax(-1)
        whole.append(float(chances[range(len(tokens) - 1), tokens[1:]].sum()))
    assert [s - scores[0] for s in scores] == pytest.approx([w - whole[0] for w in whole], abs=1e-3)
    assert reply.text == choices[whole.index(max(whole))]


@pytest.mark.parametrize("action", ["left", "Qh5+", "[0.5, -1]", "7"])
def test_a_prompt_and_its_reply_have_the_tokens_of_a_demonstration(action):
    chat = local(SMOLLM, transcript=True)._chat()
    line = chat.encode_reply(TRANSCRIPT, action)
    expected = chat._tokenizer(f"{TRANSCRIPT.text()}{action}\n")["input_ids"]
    assert chat.encode(TRANSCRIPT).tokens + line == expected
    assert {"\n", "\n\n"} <= {chat.spell([token]) for token in chat.line_ends(line[-1])}


@pytest.mark.parametrize(
    ("written", "expected"), [(" up\nb Act", (" up", "stop")), (" upwards", (" upwar", "length"))]
)
def test_a_free_reply_ends_with_its_line(base, monkeypatch, written, expected):
    client = local(base).connect()
    tokens = iter(client._chat._tokenize(written))
    monkeypatch.setattr(local_client._Sampler, "pick", lambda *_: next(tokens))
    reply = ask(client, TRANSCRIPT)
    assert (reply.text, reply.finish) == expected


def test_a_model_without_a_template_plays_although_max_tokens_exceeds_its_context(base, tmp_path):
    run = f"task=grid_world model=hf model.id={base} model.decoding=legal episodes=1 max_steps=2"
    summary = evaluate(tmp_path, run)
    assert (summary["status"], summary["illegal_replies"]) == ("complete", 0)
    assert summary["tokens"]["cached"] > 0
    assert "transcript" in evaluate(tmp_path, run, "prompt=cot")["reason"]


@pytest.mark.slow
@needs("needs the zork extra", module="jericho")
def test_a_task_whose_actions_take_several_lines_is_skipped(base, tmp_path):
    plans = evaluate(tmp_path, f"task=zork_plan model=hf model.id={base}")
    assert "writes one line" in plans["reason"]


@pytest.mark.slow
def test_turns_go_through_the_template_are_measured_and_reuse_their_prefix(tmp_path):
    model = local(save_text_model(tmp_path))
    client = model.connect()
    _, first, _ = read(client, dialogue(1))
    context, second, reused = read(client, dialogue(2))
    assert client._chat.spell(first) == (
        "<turn>system\nPlay <end>.<end>\n<turn>user\nLook.\nObservation: 1<end>\n"
        "<turn>assistant\nup<end>\n<turn>user\nObservation: 2<end>\n<turn>assistant\n"
    )
    assert first.count(client._chat._tokenizer.eos_token_id) == 4
    assert reused >= len(first) - len("2<\n<assistant\n")
    assert model.measure(dialogue(2)).tokens == len(second)
    assert torch.allclose(context.logits, plain_logits(client, second)[-1], atol=1e-4)


@pytest.mark.slow
def test_turns_may_hold_images(tmp_path):
    client = local(save_vision_model(tmp_path), split_images=False).connect()
    exchange = Passage(("Observation: ", plain_image(9), AssistantText("up")))
    _, first, _ = read(client, dialogue(1, exchange))
    _, second, reused = read(client, dialogue(2, exchange))
    assert client._chat.spell(second).count("Assistant: up") == 2
    assert reused > 0.7 * len(first)


@pytest.mark.parametrize(
    "template",
    [
        "{{ messages[-1].content }}",
        "{{ raise_exception('No.') if messages[0].role == 'system' }}{{ messages[0].content }}",
    ],
)
def test_a_template_that_drops_or_refuses_a_role_is_not_given_it(tmp_path, template):
    model = local(save_text_model(tmp_path, template=template))
    assert not model.takes_role("system") and not model.takes_role("assistant")

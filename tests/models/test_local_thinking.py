"""Thinking models in this process. Tiny networks are made to write what a real one would."""

import functools
import re
from types import SimpleNamespace

import pytest

from lmact.errors import LmactError
from tests.prompts.test_thinking import FORMS
from tests.support.local_models import (
    ask,
    local,
    plain_logits,
    prompt_of,
    save_text_model,
    save_vision_model,
    torch,
)
from tests.support.provider import Provider
from tests.support.running import evaluate, walk_to_target

# isort: split
from lmact.models.local import client as local_client
from lmact.models.local.context import Context
from lmact.models.local.network import FastPaths, Level
from lmact.models.local.prefixes import PromptReader

HELLO = prompt_of("Hello")
MOVES = ["left", "up", "upfire"]
SWITCH = "{{ '<think>\\n' if enable_thinking is not false else '<think></think>' }}"


def save(folder, cue="", **settings):
    template = (
        "{% for turn in messages %}<turn>{{ turn.role }}\n{{ turn.content }}"
        "{{ ending if turn.role == 'assistant' }}<end>\n{% endfor %}"
        "{% if add_generation_prompt %}<turn>assistant\n" + cue + "{% endif %}"
    )
    return save_text_model(folder, template=template, max_position_embeddings=4096, **settings)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Models whose marks are text or special tokens, and whose cue is a template argument."""
    written = "".join(piece for form in FORMS.values() for piece in form)
    special = sorted(set(re.findall(r"<[^<>]+>|\[/?THINK]|◁/?think▷", written)))
    return {
        kind: save(tmp_path_factory.mktemp(kind), "{{ cue }}", marks=marks)
        for kind, marks in {"text": [], "special": special}.items()
    }


@pytest.fixture
def script(monkeypatch):
    """Has a model write `write(prompt)` and end its turn. Off that path it has no preference."""

    def install(folder, write):
        chat = local(folder)._chat()
        turn = chat._tokenize("<turn>assistant\n")

        @functools.cache
        def wanted_after(prompt):
            return [*chat._tokenize(write(chat.spell(list(prompt)))), 0]

        def read(context, tokens, logits_to_keep=1, **_):
            seen = context.tokens = [*context.tokens, *tokens]
            start = len(seen) - seen[::-1].index(turn[0]) - 1 + len(turn)
            wanted = wanted_after(tuple(seen[:start]))
            logits = torch.zeros(logits_to_keep, len(chat._tokenizer))
            for row, end in enumerate(range(len(seen) - logits_to_keep + 1, len(seen) + 1)):
                if seen[start:end] == wanted[: end - start] and end - start < len(wanted):
                    logits[row, wanted[end - start]] = 30
            context.logits = logits[-1]
            return logits

        network = local(folder).connect()._network
        monkeypatch.setattr(network, "paths", FastPaths(Level.STEPS))
        monkeypatch.setattr(network, "probed", 10**6)
        monkeypatch.setattr(PromptReader, "_keep_states", lambda *_: None)
        monkeypatch.setattr(Context, "read", read)

    return install


@pytest.mark.parametrize("family", FORMS)
@pytest.mark.parametrize("kind", ["text", "special"])
@pytest.mark.parametrize("opened", [False, True])
def test_each_form_is_read_and_scored_after_the_thought(folders, script, family, kind, opened):
    opening, closing, ending = FORMS[family]
    folder, arguments = folders[kind], {"cue": opening if opened else "", "ending": ending}
    model = local(folder, decoding="legal", max_tokens=200, chat_template_kwargs=arguments)
    client = model.connect()
    thought = f"{opening}Action: left"

    # The longest action, which would lose if it were scored anywhere else.
    script(folder, lambda _: f"{thought}{closing}upfire{ending}")
    assert ask(client, HELLO).text == ask(client, HELLO, choices=MOVES).text == "upfire"
    script(folder, lambda _: f"{thought}{closing}Near.\nAction: upfire{ending}")
    reasoned = ask(client, HELLO, choices=MOVES, answer_marker="Action:")
    assert reasoned.text == "Near.\nAction: upfire"


@pytest.mark.parametrize("max_tokens", [22, 200], ids=["out of tokens", "turn ends"])
@pytest.mark.parametrize("cue", ["", "<think>"])
@pytest.mark.parametrize(
    "asked", [{}, {"choices": MOVES}, {"choices": MOVES, "answer_marker": "Action:"}]
)
def test_a_thought_that_never_closes_is_cut_off(folders, script, max_tokens, cue, asked):
    folder, thought = folders["text"], "<think>Action: up, or rather not"
    script(folder, lambda _: thought)
    settings = {"max_tokens": max_tokens, "chat_template_kwargs": {"cue": cue}}
    reply = ask(local(folder, decoding="legal", **settings).connect(), HELLO, **asked)
    assert (reply.text, reply.finish) == ("", "length")
    assert reply.usage.output == min(max_tokens, len(thought) - len(cue) + 1)


@pytest.mark.slow
@pytest.mark.parametrize("cue", ["", "<think>\n"])
@pytest.mark.parametrize("decoding", ["free", "legal"])
@pytest.mark.parametrize(("prompt", "marker"), [("", ""), ("prompt=cot", "Action: ")])
def test_a_perfect_player_that_thinks_scores_one(tmp_path, script, cue, decoding, prompt, marker):
    folder = save(tmp_path / "model", cue, marks=["<think>", "</think>"])

    def write(text):
        return (
            f"<think>\nAction: no</think>\n\n{marker}{walk_to_target(SimpleNamespace(text=text))}"
        )

    script(folder, write)
    model = f"model=hf model.id={folder} model.decoding={decoding} model.max_tokens=40"
    summary = evaluate(tmp_path, "task=grid_world episodes=1", model, prompt)
    assert (summary["score_mean"], summary["illegal_action_rate"]) == (1, 0)


@pytest.mark.slow
def test_a_run_counts_unclosed_thoughts_as_cut_off_until_thinking_is_off(tmp_path, script):
    folder = save(tmp_path / "model", SWITCH)
    run = f"task=grid_world episodes=1 model=hf model.id={folder} model.decoding=legal"
    script(folder, lambda _: "<think>\nup")
    thinking = evaluate(tmp_path, run, "max_steps=2")
    assert thinking["illegal_action_rates"]["cut_off"] == 1

    script(folder, lambda text: f"<think></think>{walk_to_target(SimpleNamespace(text=text))}")
    off = evaluate(tmp_path, run, "model.chat_template_kwargs.enable_thinking=false")
    assert (off["score_mean"], off["illegal_action_rate"]) == (1, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "settings"),
    [("llama", {}), ("lfm2", {"layer_types": ["conv", "full_attention"]})],
)
def test_likelihoods_after_a_thought_are_those_of_a_plain_pass(
    tmp_path, monkeypatch, architecture, settings
):
    folder = save(tmp_path, "<think>", architecture=architecture, **settings)
    client = local(folder, decoding="legal", max_tokens=40).connect()
    head = "hm</think>\n<answer>\n"
    written, scores = iter(client._chat._tokenize(f"{head}x")), []

    def pick(_, logits):
        if len(logits) > len(MOVES):
            return next(written)
        scores.extend(logits.tolist())
        return 1

    monkeypatch.setattr(local_client._Sampler, "pick", pick)
    reply = ask(client, HELLO, choices=MOVES)
    assert (reply.text, reply.usage.output) == ("up", len(f"{head}up\n</answer>") + 1)

    def plain(move):
        given = client._chat.encode(HELLO).tokens + client._chat._tokenize(head)
        rest = client._chat._tokenize(f"{move}\n</answer><end>")
        chances = plain_logits(client, given + rest)[len(given) - 1 : -1].log_softmax(-1)
        return float(chances[range(len(rest)), rest].sum())

    assert scores == pytest.approx(list(map(plain, MOVES)), abs=2e-3)


@pytest.mark.slow
def test_looking_for_a_thought_leaves_a_sampled_choice_as_it_was(tmp_path):
    client = local(save(tmp_path), decoding="legal", temperature=1e6).connect()
    for seed in range(8):
        expected = local_client._Sampler(1, seed).pick(torch.zeros(len(MOVES)))
        assert ask(client, HELLO, choices=MOVES, seed=seed).text == MOVES[expected]


def test_template_arguments_reach_the_prompt_and_the_identity(tmp_path):
    folder = save(tmp_path, "{% generation %}{% endgeneration %}" + SWITCH)
    on, off = local(folder), local(folder, chat_template_kwargs={"enable_thinking": False})
    for model, cue in [(on, "<think>\n"), (off, "<think></think>")]:
        assert model._chat().spell(model._chat().encode(HELLO).tokens).endswith(cue)
    assert "chat_template_kwargs" not in on.identity()
    assert off.identity()["chat_template_kwargs"] == {"enable_thinking": False}


@pytest.mark.slow
def test_template_arguments_reach_a_vision_models_prompt(tmp_path):
    folder = save_vision_model(tmp_path)
    path = tmp_path / "chat_template.jinja"
    path.write_text(path.read_text() + SWITCH)
    chat = local(folder, chat_template_kwargs={"enable_thinking": False})._chat()
    assert chat.spell(chat.encode(HELLO).tokens).endswith("<think></think>")


@pytest.mark.parametrize("name", ["thinking", "role", "turn", "messages", "tokenize"])
def test_an_argument_that_the_template_does_not_use_is_refused(tmp_path, name):
    with pytest.raises(LmactError, match=rf"kwargs\.{name}\. Its variables are: enable_thinking, "):
        local(save(tmp_path, SWITCH), chat_template_kwargs={name: False}).check()


def test_the_same_arguments_reach_a_vllm_server(tmp_path):
    with Provider("up") as provider:
        evaluate(
            tmp_path,
            f"task=grid_world episodes=1 max_steps=1 model=vllm model.api_base={provider.url}/v1",
            "model.id=Qwen/Qwen3-8B model.extra.chat_template_kwargs.enable_thinking=false",
        )
    assert provider.seen[0].body["chat_template_kwargs"] == {"enable_thinking": False}


@pytest.mark.slow
@pytest.mark.parametrize("decoding", ["free", "legal"])
def test_a_conversation_gives_the_template_each_earlier_thought(tmp_path, script, decoding):
    template = (
        "{% for turn in messages %}<turn>{{ turn.role }}\n{{ turn.reasoning_content }}|"
        "{{ turn.content }}<end>\n{% endfor %}{% if add_generation_prompt %}<turn>assistant\n"
        "{% endif %}"
    )
    folder = save_text_model(tmp_path / "model", template=template, max_position_embeddings=4096)
    prompts = []
    script(folder, lambda prompt: prompts.append(prompt) or "<think>Hm.</think>up")
    model = f"model=hf model.id={folder} model.decoding={decoding} model.max_tokens=30"
    setting = "task=grid_world episodes=1 max_steps=2 diagnose=false prompt.layout=conversation"
    assert evaluate(tmp_path, setting, model)["status"] == "complete"
    assert "<turn>assistant\nHm.|up<end>" in prompts[-1]

"""On the user's own server, a score is that of the whole prompt and of plain sampling."""

import json
import re
import socket

import pytest

from lmact.models.base import Served
from lmact.models.client import PromptTruncated, Rejected, RequestRejected
from tests.support.api_models import (
    episode,
    loopback_only,  # noqa: F401
    picture,
    preset,
    question,
    send,
)
from tests.support.provider import Answer, Provider
from tests.support.running import evaluate, records, walk_to_target

PRICED = {"prices": {"input": 1, "output": 1}}


def vllm(context=100_000, **files):
    card = {"id": "x", "owned_by": "vllm", "root": "Org/Weights", "max_model_len": context}
    return {"/v1/models": {"data": [{"id": "y", "root": "Other"}, card | {"created": 7}]}, **files}


def llama_cpp(context=100_000):
    entry = {"id": "a.gguf", "created": 7, "meta": {"size": 90, "n_params": 45}}
    props = {"model_path": "/w/a.gguf", "default_generation_settings": {"n_ctx": context}}
    return {"/v1/models": {"data": [entry]}, "/props": props}


def ollama(context=100_000, **files):
    entry = {"name": "x:latest", "digest": "6f6b", "modified_at": "today"}
    loaded = {"models": [entry | {"context_length": context}]}
    return {"/api/tags": {"models": [entry]}, "/api/ps": loaded, **files}


def counted(tokens_of, reply=lambda seen: "up", **more):
    def answer(seen):
        usage = {"prompt_tokens": tokens_of(seen), "completion_tokens": 1}
        return Answer(text=reply(seen), edit=lambda body: body.update(usage=usage), **more)

    return answer


def own(provider, name="vllm"):
    return f"model={name} model.id=x model.api_base={provider.url}"


@pytest.mark.parametrize(
    ("name", "files", "weights"),
    [
        ("vllm", vllm(), {"root": "Org/Weights"}),
        ("vllm", llama_cpp(), {"path": "/w/a.gguf", "size": "90", "parameters": "45"}),
        ("ollama", ollama(), {"digest": "6f6b"}),
        (
            "vllm",
            {"/v1/models": {"data": [3, {"id": "x", "meta": []}]}, "/props": []},
            {"path": "x"},
        ),
        ("vllm", {"/v1/models": {"data": "none"}}, {}),
    ],
)
def test_a_server_tells_its_weights(name, files, weights):
    with Provider(files=files, path="/t0ken") as provider:
        served = preset(name, id="x", api_base=f"{provider.url}/v1?a=b").served()
    assert served == Served(address=provider.url.removesuffix("/t0ken"), weights=weights)
    assert not provider.count


def test_only_an_address_that_the_user_chose_is_asked(monkeypatch):
    assert preset("gpt").served() is None
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("OPENAI_BASE_URL", address)
        assert preset("gpt").served() == Served(address=address)
    assert preset("claude-sonnet").served() is None


@pytest.mark.parametrize("files", [vllm(3900), llama_cpp(3900), ollama(3900)])
def test_a_full_context_is_found_at_the_first_reply(files):
    provider = Provider(counted(lambda seen: 3900), files=files)
    with provider, pytest.raises(PromptTruncated, match="context of 3,900"):
        send(preset("vllm", provider, id="x", **PRICED), question())
    assert provider.count == 1


def test_a_reply_that_the_context_ended_is_no_move():
    answer = counted(lambda seen: 3898, finish="length")
    with Provider(answer, files=llama_cpp(3900)) as provider, pytest.raises(PromptTruncated):
        send(preset("vllm", provider, id="x"), question())


def test_a_silent_server_that_cuts_to_a_round_limit_plays_no_step(tmp_path):
    with Provider(counted(lambda seen: min(len(seen.text) // 2, 1024))) as provider:
        summary = evaluate(tmp_path, "task=grid_world shots=8 episodes=2", own(provider))
    assert summary["status"] == "incomplete" and "1,024 tokens" in summary["reason"]
    assert not records(summary, "call")


@pytest.mark.parametrize(("prices", "requests"), [({}, 2), (PRICED, 1)])
def test_a_round_count_is_checked_only_where_that_is_free(prices, requests):
    with Provider(counted(lambda seen: len(seen.text))) as provider:
        send(preset("vllm", provider, id="x", **prices), question("a" * 4096))
    assert provider.count == requests


def test_one_count_for_prompts_of_several_lengths_shows_a_cut():
    questions = [question("left " * words) for words in (1000, 1100, 1200)]
    with Provider(counted(lambda seen: 900)) as provider, pytest.raises(PromptTruncated) as cut:
        send(preset("gpt", provider), *questions)
    assert list(cut.value.doubted) == [900]


@pytest.mark.parametrize("task", ["grid_world shots=26", "tic_tac_toe shots=4", "cue shots=8"])
@pytest.mark.parametrize("pattern", [r"(?s).{1,4}", r"(?s).", r"\S+"])
def test_an_honest_server_is_believed_whatever_its_tokenizer(task, pattern, tmp_path):
    reply = walk_to_target if "grid" in task else lambda seen: "up"
    with Provider(counted(lambda seen: len(re.findall(pattern, seen.text)), reply)) as provider:
        summary = evaluate(tmp_path, f"task={task} episodes=4", own(provider))
    assert (summary["status"], summary["reason"]) == ("complete", None)


def dropping(context):
    """Like Ollama: leading blocks go until the rest fit at 768 an image, and 64 are then read."""

    def tokens_of(seen):
        def size(blocks, image):
            return sum(image if block.image else len(block.text) // 3 for block in blocks)

        blocks = list(seen.blocks)
        while size(blocks, 768) > context:
            blocks.pop(0)
        return size(blocks, 64)

    return counted(tokens_of)


@pytest.mark.parametrize("prices", [{}, PRICED])
def test_images_that_ollama_drops_are_found_before_any_move(prices):
    (request,) = episode(shots=1, steps=1, images=True, demonstration_steps=11)
    with Provider(dropping(8192), files=ollama(8192)) as provider, pytest.raises(PromptTruncated):
        send(preset("ollama", provider, id="x", **prices), request)
    with Provider(dropping(10_000), files=ollama(10_000)) as provider:
        assert send(preset("ollama", provider, id="x", **prices), request)[0].text == "up"


def test_ollama_is_asked_in_its_own_way_to_read_all_and_to_add_no_penalty():
    bodies = []

    def chat(body):
        bodies.append(body)
        if len(json.dumps(body["messages"])) > 4000:
            return Answer(status=400, body={"error": "the input length exceeds the context length"})
        counts = {"prompt_eval_count": 90, "eval_count": 2}
        return {"message": {"content": "up"}, "done_reason": "stop", **counts}

    image = picture(1)
    with Provider(files=ollama(4096, **{"/api/chat": chat})) as provider:
        model = preset("ollama", provider, id="x", extra={"seed": 3}, max_tokens=5)
        (reply,) = send(model, question("See ", image, " Your move?"))
        with pytest.raises(RequestRejected, match="OLLAMA_CONTEXT_LENGTH"):
            send(model, question("word " * 900))
    assert (reply.text, reply.usage.input, provider.count) == ("up", 90, 0)
    body = bodies[1]
    assert [each.get("content") or each["images"] for each in body["messages"]] == [
        *("See ", [image.base64], " Your move?")
    ]
    assert (body["truncate"], body["shift"]) == (False, False)
    wanted = {"repeat_penalty": 1, "top_k": 0, "temperature": 0, "seed": 3, "num_predict": 5}
    assert body["options"].items() >= wanted.items()


def test_a_penalty_that_cannot_be_turned_off_stops_the_run():
    files = ollama(**{"/api/show": {"parameters": "top_k    20\nrepeat_penalty    1.05"}})
    with Provider(files=files) as provider, pytest.raises(Rejected, match=r"repeat_penalty 1\.05"):
        send(preset("ollama", provider, id="x"), question())
    assert not provider.count


@pytest.mark.parametrize(
    ("files", "extra", "wanted"),
    [
        (vllm(), {}, {"repetition_penalty": 1, "top_k": -1, "top_p": 1, "min_p": 0}),
        (vllm(), {"extra_body": {"top_k": 5}, "top_p": 0.5}, {"top_k": 5, "top_p": 0.5}),
        (llama_cpp(), {}, {"repeat_penalty": 1, "dry_multiplier": 0, "presence_penalty": 0}),
        (llama_cpp(), {"repetition_penalty": 1.2}, {"repeat_penalty": 1.2}),
        ({}, {}, {"repetition_penalty": 1, "repeat_penalty": 1, "frequency_penalty": 0}),
    ],
)
def test_sampling_is_neutral_unless_the_user_sets_it(files, extra, wanted):
    with Provider(files=files) as provider:
        send(preset("vllm", provider, id="x", extra=extra), question())
    assert provider.seen[0].body.items() >= wanted.items()


def test_a_server_that_knows_no_such_setting_is_not_sent_it_again():
    def strict(seen):
        unknown = [name for name in ("top_k", "repeat_penalty") if name in seen.body]
        return Answer(status=400, text=f"Unknown parameter: '{unknown[0]}'") if unknown else "up"

    with Provider(strict) as provider:
        replies = send(preset("vllm", provider, id="x"), question(), question())
        assert ([reply.text for reply in replies], provider.count) == (["up", "up"], 4)
        with pytest.raises(RequestRejected, match="top_k"):
            send(preset("vllm", provider, id="x", extra={"top_k": 5}), question())


@pytest.mark.parametrize("interleaves", [True, False])
def test_images_that_vllm_moves_are_found_before_any_request(interleaves):
    def tokenize(body):
        content = body["messages"][0]["content"]
        parts = [each.get("text", "<image>") for each in content if not isinstance(each, str)]
        return {"tokens": list("".join(parts if interleaves else sorted(parts)).encode())}

    with Provider("up", files=vllm(**{"/tokenize": tokenize})) as provider:
        model, asked = preset("vllm", provider, id="x"), question("See ", picture(1), " Move?")
        if interleaves:
            assert send(model, asked)[0].text == "up"
        else:
            with pytest.raises(Rejected, match="--interleave-mm-strings"):
                send(model, asked)
    assert provider.count == interleaves


def test_a_thought_that_the_template_opened_and_that_never_closed_is_no_answer():
    shown = {"/tokenize": {"tokens": [1]}, "/detokenize": {"prompt": "assistant\n<think>\n"}}
    with Provider(Answer(text="Action: up? Or", finish="length"), files=vllm(**shown)) as provider:
        (reply,) = send(preset("vllm", provider, id="x"), question())
    assert (reply.text, reply.finish) == ("", "length")


def test_blocked_episodes_have_no_score_and_the_others_go_on(tmp_path):
    def filtered(seen):
        return Answer(finish="refusal") if seen.number in (2, 3) else walk_to_target(seen)

    with Provider(filtered) as provider:
        setting = "task=grid_world shots=0 episodes=6 concurrency=6 model=gpt"
        summary = evaluate(tmp_path, setting, f"model.api_base={provider.url}")
    assert (summary["status"], summary["scores"]) == ("incomplete", [1] * 4)
    assert "filter blocked" in summary["reason"]
    assert summary["cost_usd"] == pytest.approx(provider.billed_usd)

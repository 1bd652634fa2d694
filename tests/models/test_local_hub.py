"""The real SmolLM2 and SmolVLM, and what happens when the Hub cannot give a model."""

import http.server
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmact.errors import LmactError
from tests.support.local_models import SMOLLM, SMOLVLM, ask, local, plain_image, prompt_of

# isort: split
from huggingface_hub import constants

from lmact.models.local import checkpoint, network
from lmact.models.local.proof import proven_paths

pytestmark = pytest.mark.slow

CONTROLS = ["<|im_end|>", "<|im_start|>", "<|endoftext|>", "<image>", "<end_of_utterance>"]


@pytest.fixture(scope="module")
def smollm():
    return local(SMOLLM, decoding="legal", max_tokens=12).connect()


@pytest.fixture
def refusing_hub(monkeypatch):
    """A Hub on loopback that answers everything with one error, and lists what it was asked."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            self.send_response(server.status)
            self.send_header("X-Error-Code", server.code)
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.status, server.code = [], 404, "RepoNotFound"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield server
        server.shutdown()


def test_smollm_answers_and_picks_the_whole_word(smollm):
    prompt = prompt_of("What is the capital of France? One word.")
    free = ask(smollm, prompt)
    assert "Paris" in free.text
    assert free.finish == "stop"
    assert ask(smollm, prompt, choices=["Rome", "P", "Par", "Paris"]).text == "Paris"
    reasoned = ask(smollm, prompt, choices=["Rome", "Paris"], answer_marker="Action:")
    assert reasoned.text == f"{free.text}\nAction: Paris"


def test_smollm_is_proven_on_every_path_and_names_its_commit(smollm):
    assert proven_paths(smollm._network, 8192).level == network.Level.TREES
    assert smollm._network.version.startswith(local(SMOLLM).served().weights["commit"])
    assert "version" not in local(SMOLLM).identity()


def test_reasoning_ends_at_the_models_own_marker(smollm):
    prompt = prompt_of("What is the capital of France? One word.")
    reply = ask(smollm, prompt, choices=["Rome", "Paris"], answer_marker="France is")
    assert reply.text == "The capital of\nFrance is Paris"


@pytest.mark.parametrize("gap", ["", " ", "\n\n", "\n<answer> "])
@pytest.mark.parametrize("marks", [("<think>", "</think>"), ("◁think▷", "◁/think▷")])
def test_an_action_after_a_thought_is_tokenized_as_the_model_would_write_it(smollm, marks, gap):
    chat, head = smollm._chat, f"{marks[0]}Near.{marks[1]}{gap}"
    tokens = chat._tokenize(f"{head}Rome")
    answer = chat.answer(tokens)._replace(ending="")
    assert smollm._after_thought(tokens, 2, answer, ["up"]) == [chat._tokenize(f"{head}up")[2:]]


def test_the_prompt_is_tokenized_as_transformers_does_it(smollm):
    prompt = prompt_of("vation: x\n", frozen=["Play well.\n\n"], history=["Obser"])
    turns = [{"role": "user", "content": prompt.text()}]
    expected = smollm._chat._tokenizer.apply_chat_template(turns, add_generation_prompt=True)
    assert smollm._chat.encode(prompt).tokens == expected["input_ids"]
    estimate = local(SMOLLM).measure(prompt).tokens
    assert estimate == pytest.approx(len(expected["input_ids"]), abs=3)


@pytest.mark.parametrize("model_id", [SMOLLM, SMOLVLM])
@given(pieces=st.lists(st.sampled_from([*CONTROLS, "<", "<|im_", "end|>", " ", "\n", "é", "a1"])))
def test_control_tokens_in_a_prompt_stay_text(model_id, pieces):
    chat = local(model_id)._chat()
    text = f"[{''.join(pieces)}]"
    tokens = chat.encode(prompt_of("]", history=["[", *pieces])).tokens
    # Decoding leaves out real control tokens.
    assert text in chat.decode(tokens)


def test_smolvlm_sees_pixels_and_is_measured_without_weights(monkeypatch):
    monkeypatch.setattr(network, "_loaded", {})
    model = local(SMOLVLM, split_images=False, decoding="legal")
    prompt = prompt_of("Look: ", plain_image((0, 0, 255)), "What colour is it?")
    size = model.measure(prompt)
    assert (model.sees_images(), size.images, network._loaded) == (True, 1, {})
    reply = ask(model.connect(), prompt, choices=["Red.", "Blue.", "Green."])
    assert reply.text == "Blue."
    assert size.tokens == pytest.approx(reply.usage.input, abs=2)


def test_a_downloaded_model_needs_no_hub(smollm, refusing_hub, monkeypatch):
    checkpoint._fetch_settings.cache_clear()
    monkeypatch.setattr(network, "_loaded", {})
    assert local(SMOLLM).connect()._network.version == smollm._network.version
    assert refusing_hub.asked == []


@pytest.mark.parametrize(
    ("model_id", "status", "code", "message"),
    [
        ("nobody/nothing", 404, "RepoNotFound", "neither a folder nor a model"),
        ("./no/such/folder", 404, "RepoNotFound", "neither a folder nor a model"),
        ("nobody/nothing", 403, "GatedRepo", "is gated"),
        ("nobody/nothing", 404, "RevisionNotFound", "no revision 'main'"),
    ],
)
def test_the_hubs_refusals_are_explained(refusing_hub, model_id, status, code, message):
    refusing_hub.status, refusing_hub.code = status, code
    with pytest.raises(LmactError, match=message):
        local(model_id).check()


def test_an_uncached_model_offline_is_explained(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(LmactError, match="not in the Hugging Face cache"):
        local("nobody/nothing").check()

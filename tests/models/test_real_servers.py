"""`model=ollama` and `model=vllm` against real servers on the CPU, with SmolLM2.

They run with LMACT_TEST_SERVERS=1, `ollama` and `llama-server` on PATH, and `pip install gguf`.
The conda-forge builds each need an environment of their own, since Ollama crashes beside llama.cpp.
"""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import replace

import httpx
import pytest

from benchmarks.gguf_model import write_gguf
from lmact.models.api.own_server import OwnServer
from lmact.models.client import PromptTruncated
from tests.support.api_models import preset, question, send
from tests.support.running import evaluate, records, wait_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        os.environ.get("LMACT_TEST_SERVERS") != "1"
        or not all(map(shutil.which, ["ollama", "llama-server"])),
        reason="needs LMACT_TEST_SERVERS=1, and ollama and llama-server on PATH",
    ),
]

CONTEXT, PENALTY = 512, 3
THINKING = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}"
    "{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}"
)


@contextmanager
def serving(command, health, variables=None):
    """Its address. `{port}` in the command or a variable is filled in."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    env = os.environ | {k: str(v).replace("{port}", port) for k, v in (variables or {}).items()}
    words = [str(word).replace("{port}", port) for word in command]
    address = f"http://127.0.0.1:{port}"

    def is_ready():
        assert process.poll() is None
        with suppress(httpx.TransportError):
            return httpx.get(address + health, verify=False).is_success

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(words, env=env, **quiet) as process:
        try:
            wait_until(is_ready)
            yield address
        finally:
            process.terminate()


def llama_server(weights, *more):
    words = f"--host 127.0.0.1 --port {{port}} -c {CONTEXT} -np 1 -t 1 --repeat-penalty {PENALTY}"
    return serving(["llama-server", "-m", weights, *words.split(), *more], "/health")


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    path = tmp_path_factory.mktemp("served") / "smol.gguf"
    write_gguf(path, "HuggingFaceTB/SmolLM2-135M-Instruct")
    return path


@pytest.fixture(scope="module")
def addresses(weights):
    folder = weights.parent
    variables = {
        "HOME": folder,
        "OLLAMA_HOST": "127.0.0.1:{port}",
        "OLLAMA_MODELS": folder / "models",
        "OLLAMA_CONTEXT_LENGTH": CONTEXT,
        "OLLAMA_NO_CLOUD": 1,
    }
    modelfile = f"FROM {weights}\nPARAMETER repeat_penalty {PENALTY}\nPARAMETER num_thread 1\n"
    (folder / "Modelfile").write_text(modelfile)
    with serving(["ollama", "serve"], "/", variables) as ollama, llama_server(weights) as vllm:
        env = os.environ | {"HOME": str(folder), "OLLAMA_HOST": ollama}
        subprocess.run(["ollama", "create", "smol"], cwd=folder, env=env, check=True)
        yield {"ollama": ollama, "vllm": vllm}


@pytest.mark.parametrize("name", ["ollama", "vllm"])
def test_a_run_completes_unless_the_context_is_too_small(name, addresses, tmp_path):
    model = f"model={name} model.id=smol model.api_base={addresses[name]} model.max_tokens=4"
    setting = f"task=grid_world episodes=1 max_steps=2 {model}"
    fitting, too_long = (evaluate(tmp_path, setting, f"shots={shots}") for shots in (0, 16))
    assert (fitting["status"], len(records(fitting, "call"))) == ("complete", 2)
    assert (too_long["status"], records(too_long, "call")) == ("incomplete", [])
    assert "larger context" in too_long["reason"]
    assert preset(name, id="smol", api_base=addresses[name]).served().weights


@pytest.mark.parametrize("name", ["ollama", "vllm"])
def test_a_servers_own_repetition_penalty_does_not_apply(name, addresses):
    def repeats(**settings):
        model = preset(name, id="smol", api_base=addresses[name], max_tokens=8, **settings)
        return send(model, question("up, " * 12))[0].text.count("up")

    assert repeats(transcript=True) == 4
    assert repeats(transcript=True, extra={"repetition_penalty": PENALTY}) < 4


@pytest.mark.parametrize("name", ["ollama", "vllm"])
def test_a_reply_that_runs_into_the_end_of_the_context_is_no_move(name, addresses):
    model = preset(name, id="smol", api_base=addresses[name], transcript=True, max_tokens=40)
    with pytest.raises(PromptTruncated, match=f"context of {CONTEXT}"):
        send(model, question("up, " * (CONTEXT // 2 - 3)))


def test_a_cut_is_found_through_ollamas_openai_style_api_too(addresses, monkeypatch):
    monkeypatch.setattr(OwnServer, "_learn_of_ollama", lambda self: None)
    model = preset("ollama", id="smol", api_base=addresses["ollama"], max_tokens=1)
    with pytest.raises(PromptTruncated):
        send(model, question("up " * (CONTEXT + 20)))


def test_legal_decoding_follows_a_thought_that_the_template_opens(weights, tmp_path):
    (template := tmp_path / "thinking.jinja").write_text(THINKING)
    with llama_server(weights, "--chat-template-file", template) as address:
        # SmolLM2 has not learned to think, so it is pushed to close its thought at once.
        bias = [["</", 80], ["think", 60], [">", 40]]
        extra = {"extra_body": {"logit_bias": bias, "repeat_penalty": 100, "repeat_last_n": 2}}
        model = preset("vllm", id="smol", api_base=address, decoding="legal", max_tokens=12)
        asked = replace(question("left or up?"), choices=["left", "up"])
        (reply,) = send(replace(model, extra=extra), asked)
    assert reply.finish == "stop" and reply.text.strip() in asked.choices

"""Conversations and tools against a real llama.cpp server. See test_real_servers.py."""

import os
import shutil

import pytest

import lmact
from tests.models.test_real_servers import llama_server, weights  # noqa: F401
from tests.support.running import evaluate, quiet, records

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        os.environ.get("LMACT_TEST_SERVERS") != "1" or not shutil.which("llama-server"),
        reason="needs LMACT_TEST_SERVERS=1, and llama-server on PATH",
    ),
]

WITH_TOOLS = (
    "{% if tools %}<|im_start|>system\n{% for t in tools %}{{ t.function.name }}{% endfor %}"
    "<|im_end|>\n{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content or '' }}"
    "{% for c in m.tool_calls or [] %}@"
    '{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}'
    "#{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# The id of SmolLM2's <|im_end|>.
END_OF_TURN = 2
SETTING = "task=grid_world modality=coords episodes=1 diagnose=false prompt.layout=conversation"


@pytest.fixture(scope="module")
def address(weights):  # noqa: F811
    (template := weights.with_name("tools.jinja")).write_text(WITH_TOOLS)
    with llama_server(weights, "--jinja", "--chat-template-file", template) as address:
        yield address


def test_a_conversation_is_read_from_the_servers_cache_until_it_outgrows_it(address, tmp_path):
    model = f"model=vllm model.id=smol model.api_base={address} model.max_tokens=2"
    run = evaluate(tmp_path, SETTING, model)
    first, second, *_ = (call["usage"] for call in records(run, "call"))
    assert second["input"] > second["cached"] >= first["input"]
    assert run["status"] == "incomplete" and "context" in run["reason"]


def test_a_tool_call_is_played_and_goes_back_with_its_result(address, tmp_path):
    # SmolLM2 has not learned to call tools, so it is pushed to begin a call and to end its string.
    bias = [[END_OF_TURN, 200], ["@", 150], ['":"', 120], ['"}}', 90], ['{"', 60]]
    pushed = {"tool_choice": "required", "logit_bias": bias}
    pushed |= {"repeat_penalty": 100, "repeat_last_n": 1}
    model = lmact.make_model(
        "vllm", id="smol", api_base=address, max_tokens=24, extra={"extra_body": pushed}
    )
    words = f"{SETTING} max_steps=2 prompt.answer=tool".split()
    run = lmact.evaluate([*quiet(tmp_path), *words], model=model)
    assert run["status"] == "complete", run["reason"]
    assert [call["tool_calls"][0]["name"] for call in records(run, "call")] == ["act", "act"]
    assert run.messages(episode=0, step=1)[-1]["role"] == "tool"

"""Conversations and tools against a real llama.cpp server. See test_real_servers.py."""

import os
import shutil

import pytest

from tests.models.test_real_servers import llama_server, weights  # noqa: F401
from tests.support.running import evaluate, records

pytestmark = pytest.mark.skipif(
    os.environ.get("LMACT_TEST_SERVERS") != "1" or not shutil.which("llama-server"),
    reason="needs LMACT_TEST_SERVERS=1, and llama-server on PATH",
)

WITH_TOOLS = (
    "{% if tools %}<|im_start|>system\n{% for t in tools %}{{ t.function.name }}{% endfor %}"
    "<|im_end|>\n{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content or '' }}"
    "{% for c in m.tool_calls or [] %}<tool_call>\n"
    '{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}'
    "\n</tool_call>{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SETTING = (
    "task=grid_world modality=coords episodes=1 diagnose=false prompt.layout=conversation "
    "model=vllm model.id=smol"
)


@pytest.fixture(scope="module")
def address(weights):  # noqa: F811
    (template := weights.with_name("tools.jinja")).write_text(WITH_TOOLS)
    with llama_server(weights, "--jinja", "--chat-template-file", template) as address:
        yield address


def test_a_conversation_is_read_from_the_servers_cache_until_it_outgrows_it(address, tmp_path):
    run = evaluate(tmp_path, SETTING, f"model.api_base={address} model.max_tokens=2")
    first, second, *_ = (call["usage"] for call in records(run, "call"))
    assert second["input"] > second["cached"] >= first["input"]
    assert run["status"] == "incomplete" and "context" in run["reason"]


def test_a_tool_call_is_played_and_goes_back_with_its_result(address, tmp_path):
    # SmolLM2 has not learned to call tools, so the server makes it, and closes its string early.
    pushed = (
        "model.extra.extra_body.tool_choice=required model.extra.extra_body.logit_bias=[[44,5]]"
    )
    more = f"model.api_base={address} model.max_tokens=48 max_steps=2 prompt.answer=tool"
    run = evaluate(tmp_path, SETTING, more, pushed)
    assert run["status"] == "complete", run["reason"]
    assert [call["tool_calls"][0]["name"] for call in records(run, "call")] == ["act", "act"]
    assert run.messages(episode=0, step=1)[-1]["role"] == "tool"

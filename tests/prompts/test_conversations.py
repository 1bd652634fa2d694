"""`prompt.layout=conversation` and `prompt.answer=tool`, through whole runs."""

import copy
import json
import pickle
from pathlib import Path

import httpx
import pytest

import lmact
from lmact.errors import ImpossibleSetting
from tests.support.api_models import loopback_only  # noqa: F401
from tests.support.jobs import planned
from tests.support.provider import Answer, Provider
from tests.support.running import evaluate, quiet, records

BASE = "task=grid_world episodes=1 diagnose=false prompt.layout=conversation"
MODELS = {
    "responses": "model=gpt",
    "anthropic": "model=claude-sonnet",
    "gemini": "model=gemini-pro",
    "server": "model=vllm model.id=own",
    "through litellm": "model=api model.id=deepseek/deepseek-chat",
}
UP = ("act", '{"action": "up"}')
THINKS = {"reasoning_tokens": 300, "thought": "Up looks best."}
each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def play(folder, provider, *settings):
    return evaluate(folder, BASE, f"model.api_base={provider.url}/v1 model.retries=0", *settings)


def step_of(seen):
    return sum(role == "assistant" for role, _ in seen.turns)


def scripted(*answers):
    return Provider(lambda seen: answers[step_of(seen) % len(answers)])


def test_each_turn_is_the_models_own_and_an_illegal_one_is_named(tmp_path):
    asked = []
    replies = iter(["<think>Hm.</think>I go.\nAction: up", "north", "", "up"])
    model = lmact.Model.from_function(lambda m: asked.append(m) or next(replies), name="mine")
    run = lmact.evaluate(
        [*quiet(tmp_path), *BASE.split(), "max_steps=4", "prompt=legal", "shots=1"], model=model
    )
    steps, last = run.episodes[0].steps, asked[-1]
    assert all(last[: len(each)] == each for each in asked)
    assert last[1::2] == [
        {"role": "assistant", "content": "I go.\nAction: up", "reasoning_content": "Hm."},
        {"role": "assistant", "content": "north"},
        {"role": "assistant", "content": "(no reply)"},
    ]
    assert last[2]["content"].startswith("Observation:") and "Legal actions:" in last[2]["content"]
    for step in (1, 2):
        assert f"played in its place: {steps[step].action}\n" in last[2 * step + 2]["content"]
    assert run.messages(episode=0, step=3) == last


@pytest.mark.slow
@each_model
@pytest.mark.parametrize("answer", ["text", "tool"])
def test_reasoning_goes_back_and_a_stop_at_any_call_resumes_alike(model, answer, tmp_path):
    calls = (UP,) * (answer == "tool")
    good = Answer(text="up", calls=calls, **THINKS)
    odd = Answer(text="", finish="length", **THINKS), Answer(text="north", **THINKS)
    settings = f"{model} prompt.answer={answer} prompt.system=Play. shots=1 trials=2 max_steps=2"
    with scripted(good, *odd) as provider:
        run = play(tmp_path, provider, settings)
        assert run["status"] == "complete", run["reason"]
        whole = list(provider.seen)
        assert [sum(bool(b.hidden) for b in seen.blocks) for seen in whole] == [0, 1, 1, 2]
        assert "That attempt is over" in whole[2].turns[-1][1]
        assert run["cost_usd"] is None or run["cost_usd"] > 0
        (path,) = Path(run.folder).glob("episodes/*.jsonl")
        lines = path.read_text().splitlines(keepends=True)
        for kept in range(2, len(lines) - 2):
            path.write_text("".join(lines[:kept]))
            (Path(run.folder) / "summary.json").unlink()
            provider.seen.clear()
            assert play(tmp_path, provider, settings)["status"] == "complete"
            again = [json.dumps(seen.body) for seen in provider.seen]
            assert again == [json.dumps(seen.body) for seen in whole[kept // 2 :]]


@each_model
def test_a_reply_without_one_proper_call_is_an_illegal_move_with_its_reason(model, tmp_path):
    faults = {
        "did not call": Answer(text="up", **THINKS),
        "more than one": Answer(calls=(UP, UP), **THINKS),
        "arguments": Answer(calls=(("act", '{"action": "up'),), **THINKS),
    }
    with scripted(*faults.values(), Answer(calls=(UP,)), Answer(calls=(UP,))) as provider:
        run = play(tmp_path, provider, model, "prompt.answer=tool max_steps=5")
    assert run["status"] == "complete", run["reason"]
    moves = records(run, "step")
    assert [move["illegal"] for move in moves] == [*["malformed"] * 3, None, None]
    assert not any(move.get("repaired") for move in moves)
    for words, move, seen in zip(faults, moves, provider.seen[1:], strict=False):
        assert words in move["notes"]["error"] and words in seen.turns[-1][1]
        assert f"in its place: {move['action']}" in seen.turns[-1][1]
    assert len({json.dumps(seen.body["tools"]) for seen in provider.seen}) == 1
    *_, call, result = run.messages(episode=0, step=4)
    assert result["tool_call_id"] == call["tool_calls"][0]["id"]
    assert "without one proper tool call" in run["warnings"][0]


@pytest.mark.parametrize("model", list(MODELS.values())[:4], ids=list(MODELS)[:4])
@pytest.mark.parametrize("layout", ["single", "chat", "conversation"])
def test_tools_go_with_images_and_every_layout(model, layout, tmp_path):
    settings = f"prompt=cot prompt.layout={layout} prompt.answer=tool modality=image max_steps=3"
    with Provider(Answer(calls=(UP,), **THINKS)) as provider:
        run = play(tmp_path, provider, model, settings, "model.detect_truncation=false")
    assert [(m["action"], m["illegal"]) for m in records(run, "step")] == [("up", None)] * 3
    assert [len(seen.images) for seen in provider.seen] == [1, 2, 3]
    assert '"reasoning"' in provider.seen[0].turns[0][1]


def test_geminis_named_caches_hold_the_tool_and_the_signed_turns(tmp_path):
    settings = "model=gemini-pro model.caching=true prompt.answer=tool task=cheetah shots=1"
    with Provider(Answer(calls=(("act", '{"action": "?"}'),), reasoning_tokens=3000)) as provider:
        run = play(tmp_path, provider, settings, "max_steps=16")
    assert run["status"] == "complete" and provider.count == 16
    assert all(seen.stored.blocks[0].role == "tools" for seen in provider.seen)
    assert any(block.hidden for block in provider.seen[-1].stored.blocks)


@pytest.mark.parametrize("model", list(MODELS.values())[:3], ids=list(MODELS)[:3])
def test_the_loopback_server_refuses_what_providers_do(model, tmp_path):
    with Provider(Answer(calls=(UP,), **THINKS)) as provider:
        play(tmp_path, provider, model, "prompt.answer=tool max_steps=2")
        seen = provider.seen[-1]
        path, turns, signature = {
            "openai": ("v1/responses", "input", "encrypted_content"),
            "anthropic": ("v1/messages", "messages", "signature"),
            "gemini": (
                f"v1beta/models/{seen.model}:generateContent",
                "contents",
                "thoughtSignature",
            ),
        }[seen.format]
        sent, unanswered = json.dumps(seen.body), copy.deepcopy(seen.body)
        unanswered[turns][-1] = unanswered[turns][0]
        bodies = [
            sent,
            sent.replace(f'"{signature}": "', f'"{signature}": "1'),
            sent.replace(f'"{signature}":', '"other":'),
            json.dumps(unanswered),
        ]
        answers = [httpx.post(f"{provider.url}/{path}", content=b, verify=False) for b in bodies]
    assert [each.status_code for each in answers] == [200, 400, 400, 400]


@pytest.mark.parametrize("modality", ["ascii", "image"])
def test_dropped_reasoning_is_not_taken_for_a_cut_prompt(modality, tmp_path):
    lengths = (Answer(text="up", reasoning_tokens=tokens) for tokens in (8000, 5, 900, 900))
    with scripted(*lengths) as provider:
        provider.drops_reasoning = True
        run = play(tmp_path, provider, f"model=claude-sonnet modality={modality} max_steps=6")
    counts = [seen.usage["input"] for seen in provider.seen]
    assert run["status"] == "complete" and counts[2] < counts[1]


def test_a_conversation_that_a_server_cuts_is_found(tmp_path):
    def at_most_900(body):
        body["usage"]["prompt_tokens"] = min(body["usage"]["prompt_tokens"], 900)
        del body["usage"]["total_tokens"]

    with Provider(Answer(text="up", thought="So.", edit=at_most_900)) as provider:
        run = play(tmp_path, provider, MODELS["server"], "max_steps=20")
    assert run["status"] == "incomplete" and "left out text" in run["reason"]


def test_a_conversation_that_outgrows_the_context_says_so(tmp_path):
    settings = "model=gpt model.limits.context=20000 max_steps=6"
    with Provider(Answer(text="up", reasoning_tokens=5000)) as provider:
        run = play(tmp_path, provider, settings)
    assert (run["status"], provider.count) == ("incomplete", 3)
    assert "outgrown the context" in run["reason"]
    with scripted("up", Answer(status=400, text="prompt is too long")) as provider:
        run = play(tmp_path, provider, "model=claude-sonnet max_steps=3")
    assert run["status"] == "incomplete" and "outgrown the context" in run["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["gpt", "claude-sonnet"])
def test_the_plan_brackets_the_bill_and_a_budget_holds(model, tmp_path):
    settings = f"model={model} task=cheetah max_steps=12 model.max_tokens=4000"
    (job,) = planned(" ".join([BASE, settings, *quiet(tmp_path)]))
    most = job.plan.cost.input_cached + job.plan.cost.output_at_most
    with Provider(Answer(text="[0, 0, 0, 0, 0, 0]", reasoning_tokens=3980)) as provider:
        run = play(tmp_path, provider, settings)
    assert run["cost_usd"] == pytest.approx(provider.billed_usd)
    assert provider.billed_usd == pytest.approx(most, rel=0.03)
    with Provider(provider.reply) as provider:
        run = play(tmp_path / "capped", provider, settings, f"budget_usd={0.8 * most}")
    assert run["status"] == "incomplete" and 0 < provider.billed_usd <= 0.8 * most


@pytest.mark.parametrize(
    "settings", ["method=notes", "method=retrieval method.unit=episode", "method.votes=2"]
)
def test_methods_hold_conversations(settings, tmp_path):
    def answer(seen):
        return Answer(calls=(UP,), **THINKS) if "tools" in seen.body else "Go up."

    with Provider(answer) as provider:
        more = "model=claude-sonnet prompt.answer=tool shots=2 trials=2 max_steps=2"
        run = play(tmp_path, provider, settings, more)
    assert run["status"] == "complete" and step_of(provider.seen[-1]) >= 1


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ("method.history=2", "method.history would not"),
        ("prompt.past_actions=false", "past_actions=false would not"),
        ("trials=2 prompt.shuffle_rewards=true", "shuffle_rewards would not"),
        ("method=retrieval", "method.unit=episode"),
        ("model=lookalike task=phoenix", "writes its own prompts"),
        ("model=vllm model.id=a model.transcript=true", "plain transcript"),
        ("model=vllm model.id=a model.decoding=legal prompt.answer=tool", "no room"),
    ],
)
def test_what_cannot_be_combined_is_skipped(settings, reason, tmp_path):
    (job,) = planned(" ".join([BASE, "model=gpt max_steps=3", settings, *quiet(tmp_path)]))
    assert reason in job.skipped


def test_the_environment_holds_a_conversation_and_refuses_tools():
    env = lmact.make_prompt_env("grid_world", prompt={"layout": "conversation"})
    first, _ = env.reset(seed=0)
    messages, *_, info = env.step("<think>Action: down</think>up")
    turn = {"role": "assistant", "content": "up", "reasoning_content": "Action: down"}
    assert messages[:2] == [*first, turn] and not info["illegal"]
    assert pickle.loads(pickle.dumps(env)).step("left")[0] == env.step("left")[0]
    with pytest.raises(ImpossibleSetting, match="no tool call"):
        lmact.make_prompt_env("grid_world", prompt={"answer": "tool"})

"""`method=code`: what the sandbox makes of written code, and what reaches the provider."""

import asyncio
import re
import shutil
from pathlib import Path

import pytest

from lmact.errors import ImpossibleSetting, LmactError
from lmact.models.client import RequestRejected
from lmact.policies.code import sandbox
from lmact.policies.code.sandbox import Program
from lmact.policies.code.writing import read_code
from tests.support.extras import hide, needs
from tests.support.jobs import sized_jobs, specs
from tests.support.provider import Answer, Provider
from tests.support.running import evaluate, gpt, journals

pytestmark = needs("needs the code extra", module="pydantic_monty")

GRID = "task=grid_world method=code episodes=2 diagnose=false"
WALK = """import json

def act(observation, legal_actions, memory):
    state = json.loads(observation.replace("'", '"'))
    (row, column), (to_row, to_column) = state["player"], state["target"]
    if row != to_row:
        return "up" if to_row < row else "down"
    return "left" if to_column < column else "right"
"""


def function(body):
    return "def act(observation, legal_actions, memory):\n    " + body.replace("\n", "\n    ")


def fenced(code):
    return f"Here it is.\n```python\n{code}\n```\nGood luck."


def results(code, calls=1, seed=0):
    async def call():
        program = Program(code, operations=20_000, seed=seed)
        return [await program.act("seen", ["up"], {}) for _ in range(calls)]

    return asyncio.run(call())


def play(folder, script, words):
    with Provider(script) as provider:
        run = evaluate(folder, GRID, gpt(provider), words)
    return run, [seen.text for seen in provider.seen]


def moves(run):
    return [record for journal in journals(run) for record in journal if "proposed" in record]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("return open('notes.txt').read()", "PermissionError"),
        ("import os", "ImportError"),
        ("from socket import socket", "ImportError"),
        ("return eval('1')", "NameError"),
        ("while True: pass", "operations"),
        ("while True:\n  try:\n    while True: pass\n  except BaseException: pass", "operations"),
        ("return [0 for a in range(10**5) for b in range(10**5) if False]", "operations"),
        ("return sum(range(10**12))", "operations"),
        ("return sum(iter(int, 1))", "TypeError"),
        ("seen = []\nwhile -1 not in seen: seen += [0] * 50", "operations"),
        ("f = lambda n: n and f(n - 1) + f(n - 1)\nreturn f(99)", "operations"),
        ("return act(observation, legal_actions, memory)", "RecursionError"),
        ("return 'x' * 10**10", "MemoryError"),
        ("while True: memory[len(memory)] = [0] * 10**4", "MemoryError"),
        ("memory[0] = 'x' * 3 * 10**6\nreturn 'up'", "kept between steps"),
        ("path = []\nwhile True: path = path + ['up']", "operations"),
        ("return 9**9**9", "MemoryError"),
        ("while True: print('x' * 1000)", "operations"),
        ("print('up')", "not NoneType"),
        ("memory[0] = memory\nreturn memory", "not dict"),
        ("return 'x' * 10**6", "over 2000 characters"),
        ("raise SystemExit('\\x1b[2J' * 10**5)", "SystemExit"),
        ("raise TimeoutError('mine')", "TimeoutError: mine"),
        ("return " + "-" * 10**4 + "1", "too deeply nested"),
        ("return " + "1+" * 10**4 + "1", "too deeply nested"),
        ("return (", "SyntaxError"),
        ("return '\0'", "SyntaxError"),
        ("yield 'up'", "yield"),
        ("# A comment.\n\nfor n in [0]:\n  return 1 / n", "line 5 (return 1 / n): ZeroDivision"),
    ],
    ids=lambda text: re.sub(r"\W+", "_", text[:30]),
)
def test_bad_code_is_an_error_with_the_same_reason_every_time(body, reason, capfd):
    first, second = results(function(body), calls=2)
    assert first == second and not first.action
    assert reason in first.error and first.error.isprintable() and len(first.error) < 210
    assert capfd.readouterr() == ("", "")


def test_memory_lasts_and_a_failed_call_leaves_it_as_it_was():
    body = "memory['n'] = memory.get('n', 0) + 1\nassert observation\nreturn str(memory['n'])"

    async def call():
        program = Program(function(body), operations=10, seed=0)
        return [(await program.act(seen, None, {})).action for seen in ("a", "", "a")]

    assert asyncio.run(call()) == ["1", "", "2"]


def test_memory_too_large_for_a_snapshot_is_an_error_too():
    (result,) = results(
        function("memory[0] = ['x' * 10**6 + str(n) for n in range(25)]\nreturn 'up'")
    )
    assert "kept between steps" in result.error


def test_chance_follows_the_seed():
    code = "import random\n" + function("return str(random.random())")
    assert results(code, 3) == results(code, 3) != results(code, 3, seed=1)
    assert len(set(results(code, 3))) == 3


def test_counting_changes_no_result():
    code = """from collections import deque
from typing import Optional
import math, re
if __name__ == "__main__":
    1 / 0
class Box:
    def size(self):
        "Its size."
        return max(*[1, 2]) + sum(n for n in range(4) if n not in (1,)) + [5, 6].index(6)
def act(observation, legal_actions, memory):
    order = sorted({"b": 0, "a": 1}, key=lambda key: 0)
    found = re.compile(r"e+").findall(observation[1:]) + ["x"]
    return f"{Box().size()} {order} {found} {math.floor(1.5)} {list(deque([1]))}"
"""
    names = {"__name__": "policy"}
    exec(code, names)
    assert results(code)[0].action == names["act"]("seen", [], {})
    reusing = "len = list = str = 0\n" + function("return 'up' if 'e' in observation else 1")
    assert results(reusing)[0].action == "up"


def test_the_clock_never_decides_a_move(tmp_path, monkeypatch):
    slow = function("n = 7 ** (10**5)\nfor _ in range(50): m = n * n\nreturn 'up'")
    words = "shots=0 method.revisions=0 max_steps=1"
    with Provider(Answer(text=slow)) as provider:
        with monkeypatch.context() as slower:
            slower.setattr(sandbox, "_BACKSTOP_SECONDS", 0.005)
            slower.setattr(sandbox, "_BACKSTOP_SECONDS_PER_OPERATION", 0)
            with pytest.raises(RequestRejected, match="no move is scored"):
                results(slow)
            run = evaluate(tmp_path, GRID, gpt(provider), words)
        assert run["status"] != "complete" and "sandbox" in run["reason"] and not moves(run)
        run = evaluate(tmp_path, GRID, gpt(provider), words)
    assert [move["proposed"] for move in moves(run)] == ["up", "up"] and len(provider.seen) == 2


def test_code_is_read_from_the_last_block_that_defines_the_function():
    code = WALK.strip()
    assert read_code(WALK) == read_code(f"```\n{WALK}") == code
    assert read_code(fenced("def act(): 0") + "\n" + fenced(WALK) + "\n" + fenced("act()")) == code


@pytest.mark.parametrize("shots", [0, 4])
def test_a_correct_function_scores_one_and_play_costs_no_call(tmp_path, shots):
    run, sent = play(tmp_path, Answer(text=fenced(WALK)), f"shots={shots} episodes=5")
    assert (run["score_mean"], run["illegal_action_rate"], run["warnings"]) == (1.0, 0.0, [])
    assert len(sent) <= (15 if shots else 5)
    assert moves(run)[0]["notes"]["code"] == WALK.strip()


def test_the_writer_sees_errors_and_then_disagreements(tmp_path):
    def script(seen):
        if "Test 2" in seen.text:
            return WALK
        return function("return 'up'" if "Test 1" in seen.text else "return memory['x']")

    run, sent = play(tmp_path, script, "shots=2 demos.resample=false")
    assert len(sent) == 3 and run["score_mean"] == 1
    assert "line 2 (return memory['x']): KeyError" in sent[1]
    assert "The function: 'up'" in sent[2] and "The expert: up" not in sent[2]
    assert re.search("KeyError.*return 'up'", moves(run)[0]["notes"]["revisions"], re.DOTALL)


def test_a_cut_off_revision_leaves_the_code(tmp_path):
    def script(seen):
        return Answer(text="def act(", finish="length") if "attempt again" in seen.text else WALK

    run, sent = play(tmp_path, script, "shots=0 trials=2")
    assert len(sent) == 4 and run["score_mean"] == 1


@pytest.mark.parametrize("body", ["return 'no idea'", "while True: pass"])
def test_failing_code_is_an_illegal_move_and_no_unreadable_reply(tmp_path, body):
    words = "shots=0 trials=2 max_steps=2 method.revisions=0 method.max_operations=99"
    run, sent = play(tmp_path, Answer(text=function(body)), words)
    assert (run["status"], run["illegal_action_rate"], run["warnings"]) == ("complete", 1, [])
    (error,) = {move["notes"]["error"] for move in moves(run)}
    assert sum(error in text for text in sent) == 2
    assert run["counts"] == {"code_errors": len(moves(run))}


@pytest.mark.parametrize(
    ("words", "known"),
    [
        ("prompt.rewards=true", "'up' 0.0"),
        ("prompt.rewards=false trials=1", "'up' None"),
        ("prompt.rewards=true prompt.past_actions=false", "None 0.0"),
        ("prompt.rewards=true method.history=0", "None None"),
    ],
)
def test_the_function_knows_no_more_than_a_prompt_would_show(tmp_path, words, known):
    body = """if 'seen' in memory:
  raise ValueError(repr(memory['last_action']) + ' ' + repr(memory['last_reward']))
memory['seen'] = True
return 'up'"""
    run, sent = play(tmp_path, Answer(text=function(body)), f"max_steps=2 trials=2 shots=0 {words}")
    assert moves(run)[1]["notes"]["error"].endswith(known)
    assert ("Action: up" in sent[-1]) == (known == "'up' 0.0")


@pytest.mark.parametrize(
    "words",
    [
        "shots=0",
        "shots=2 trials=3",
        "shots=2 trials=2 prompt.past_trials=false",
        "shots=3 demos.resample=false prompt.layout=chat prompt.system=Hello",
        "task=cue shots=2 trials=2 prompt.shuffle_rewards=true",
        "shots=2 demos.shuffle_actions=true",
        "shots=1 demos.permute_actions=true",
        "task=tic_tac_toe shots=1",
    ],
)
def test_the_plan_prices_every_revision(tmp_path, words):
    words += " max_steps=3 model.max_tokens=300"
    run, sent = play(tmp_path, Answer(text=function("return memory['x']")), words)
    (job,) = sized_jobs(GRID, "model=gpt-4o", words)
    assert run["status"] == "complete"
    assert 3 <= len(sent) <= job.plan.requests
    assert run["tokens"]["input"] <= job.plan.input_tokens


def test_more_demonstrations_than_fit_are_all_read(tmp_path):
    words = "shots=16 episodes=1 method.revisions=0 model.max_tokens=200"
    _, (whole,) = play(tmp_path / "whole", Answer(text=WALK), words)
    run, sent = play(tmp_path, Answer(text=WALK), f"{words} model.limits.context=1400")
    step = re.compile(r"\{'player.*Action: \w+")
    assert len(sent) > 2 and run["score_mean"] == 1
    assert step.findall("".join(sent)) == step.findall(whole) != []
    assert all(WALK.strip() in text for text in sent[1:])


@pytest.mark.slow
def test_a_run_cut_at_any_record_resumes_to_the_same_requests(tmp_path):
    body = "import random\nassert random.random() < 0.5, id(memory)\nreturn str(random.random())"
    words = "shots=1 episodes=1 trials=2 max_steps=2"
    with Provider(Answer(text=function(body))) as provider:
        whole = evaluate(tmp_path / "whole", GRID, gpt(provider), words)
        sent = [seen.text for seen in provider.seen]
        (path,) = (p for p in Path(whole["folder"]).rglob("*.jsonl") if "proposed" in p.read_text())
        (shared,) = Path(whole["folder"]).rglob("shared*.jsonl")
        lines, paid = path.read_text().splitlines(True), shared.read_text().splitlines(True)
        for kept in range(1, len(lines)):
            copy = shutil.copytree(tmp_path / "whole", tmp_path / str(kept))
            asked = sum('"request"' in line for line in lines[:kept])
            (copy / path.relative_to(tmp_path / "whole")).write_text("".join(lines[:kept]))
            left = paid[: len(paid) - max(0, 3 - asked)]
            (copy / shared.relative_to(tmp_path / "whole")).write_text("".join(left))
            next(copy.rglob("summary.json")).unlink()
            before = len(provider.seen)
            resumed = evaluate(copy, GRID, gpt(provider), words)
            assert [seen.text for seen in provider.seen[before:]] == sent[asked:]
            assert moves(resumed) == moves(whole)
    assert len(sent) == 4


def test_images_are_skipped(tmp_path):
    run, sent = play(tmp_path, Answer(text=WALK), "modality=image")
    assert run["status"] == "skipped" and "text modality" in run["reason"] and not sent


def test_a_base_model_cannot_write():
    (spec,) = specs(GRID, "model=smollm-base")
    with pytest.raises(ImpossibleSetting, match="base model"):
        spec.policy.check_setting(spec.task, spec.modality, spec.prompt)


def test_a_separate_writer_is_the_only_model_asked(tmp_path):
    with Provider(Answer(text=WALK)) as provider:
        writer = f"method.writer=gpt-luna method.writer.api_base={provider.url}"
        run = evaluate(tmp_path, GRID, gpt(provider), writer, "shots=0")
    assert run["score_mean"] == 1 and all("luna" in seen.model for seen in provider.seen)


def test_without_the_sandbox_the_method_is_refused(tmp_path, monkeypatch):
    hide(monkeypatch, "pydantic_monty")
    with Provider(Answer(text=WALK)) as provider, pytest.raises(LmactError, match=r"\[code\]"):
        evaluate(tmp_path, GRID, gpt(provider))
    assert not provider.seen

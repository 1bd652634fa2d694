"""No failure becomes a score, and a run says early what spoils it or makes it dear."""

import json
import re
from pathlib import Path

import pytest

import lmact
from lmact.cli.main import main
from lmact.errors import redact
from tests.support.provider import Answer, Provider
from tests.support.running import (
    evaluate,
    gpt,
    only_summary,
    quiet,
    records,
    walk_to_target,
)

GRID = "task=grid_world episodes=3"


def test_a_perfect_player_scores_one_behind_a_failing_gateway_and_an_opened_thought(tmp_path):
    def reply(seen):
        if seen.number % 2:
            return f"It is near.\n</think>\n\n{walk_to_target(seen)}"
        return Answer(edit=lambda body: body["choices"][0].update(finish_reason="network_error"))

    with Provider(reply) as provider:
        summary = evaluate(tmp_path, GRID, gpt(provider), "concurrency=1")
    assert (summary["score_mean"], summary["illegal_action_rate"], summary["warnings"]) == (
        1,
        0,
        [],
    )
    assert provider.count == 2 * summary["calls"]
    assert summary["cost_usd"] == pytest.approx(provider.billed_usd)


def test_a_disabled_account_stops_the_run(tmp_path):
    def disabled(body):
        body["candidates"][0]["finishReason"] = "PUP_LIMITED_DISABLED"

    with Provider(Answer(edit=disabled)) as provider:
        summary = evaluate(tmp_path, GRID, f"model=gemini-pro model.api_base={provider.url}")
    assert (summary["status"], summary["steps"]) == ("incomplete", 0) and provider.count <= 3
    assert "account is limited or disabled" in summary["reason"]


def category(body):
    body["stop_details"] = {"type": "refusal", "category": "reasoning_extraction"}


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (Answer(text="Let me", finish="length"), '30 cut off, such as "Let me".*max_tokens'),
        (Answer(text="<think>hm"), "30 cut off"),
        (Answer(text=""), "30 empty.*chat template"),
        (Answer(text="**Up**\x1b[2J"), r'30 malformed, such as "\*\*Up\*\*\?\[2J".*prompt=legal'),
    ],
    ids=["length", "thought", "empty", "malformed"],
)
def test_bad_replies_are_told_early_and_in_the_summary(tmp_path, caplog, answer, words):
    told = []

    def reply(seen):
        stored = only_summary(tmp_path)["warnings"]
        told.append(("Most replies" in caplog.text, any("Most" in each for each in stored)))
        return answer

    with Provider(reply) as provider:
        setting = f"task=cheetah model=claude-sonnet model.api_base={provider.url}"
        summary = evaluate(tmp_path, setting, "episodes=1 max_steps=30 diagnose=false")
    assert told == [(False, False)] * 10 + [(True, True)] * 20
    (warning,) = summary["warnings"]
    assert summary["status"] == "complete" and re.search(words, warning)


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (Answer(finish="refusal", edit=category), "reasoning_extraction"),
        (Answer(status=400, text="Content Exists Risk"), "Content Exists Risk"),
    ],
)
def test_a_run_that_is_blocked_throughout_has_no_score_and_says_why(tmp_path, answer, words):
    with Provider(answer) as provider:
        summary = evaluate(tmp_path, GRID, f"model=claude-sonnet model.api_base={provider.url}")
    assert (summary["status"], summary["score_mean"], provider.count) == ("incomplete", None, 3)
    assert words in summary["reason"]


@pytest.mark.slow
def test_a_warning_is_in_the_final_table_and_the_report_until_it_is_untrue(tmp_path, capsys):
    with Provider(lambda seen: "<b>Up" if seen.number < 12 else walk_to_target(seen)) as provider:
        words = [*quiet(tmp_path), *gpt(provider).split(), "task=grid_world", "max_steps=1"]
        assert main([*words, "episodes=12"]) == 0
        out = capsys.readouterr().out
        assert "see warning" in out and "Warning (shots=0): Most replies cannot be played" in out
        assert main(["report", str(tmp_path)]) == 0
        pages = {path.name: path.read_text() for path in (tmp_path / "report").glob("*.html")}
        doubt = ">Most replies cannot be played</a>"
        assert doubt in pages["index.html"] and "&lt;b&gt;Up" in pages["runs.html"]
        (task_page,) = (text for name, text in pages.items() if name.startswith("task-"))
        assert doubt in task_page and "<b>Up" not in "".join(pages.values())
        assert main([*words, "episodes=30"]) == 0
    assert "Warning" not in capsys.readouterr().out and only_summary(tmp_path)["warnings"] == []


def test_ollama_dropping_images_stops_the_run_before_any_move(tmp_path):
    cut = Answer(text="fire", edit=lambda body: body["usage"].update(prompt_tokens=4096))
    with Provider(cut) as provider:
        model = f"model=ollama model.id=gemma3 model.api_base={provider.url}"
        summary = evaluate(tmp_path, model, "task=phoenix shots=4 episodes=1 max_steps=2")
    assert (summary["status"], summary["calls"], provider.count) == ("incomplete", 0, 1)
    assert "read only 4,096 tokens" in summary["reason"] and summary["warnings"] == []


def test_a_cut_late_in_an_episode_keeps_the_steps_before_it(tmp_path):
    def reply(seen):
        def cut(body):
            body["usage"] = {"prompt_tokens": seen.usage["input"] // (2 if seen.number == 2 else 1)}

        return Answer(text="[0, 0, 0, 0, 0, 0]", edit=cut)

    with Provider(reply) as provider:
        setting = f"task=cheetah shots=1 episodes=1 max_steps=4 {gpt(provider)}"
        assert evaluate(tmp_path, setting)["calls"] == 2
        resumed = evaluate(tmp_path, setting)
    assert (resumed["status"], provider.count) == ("complete", 5)


@pytest.mark.parametrize(
    "model", ["gpt", "gpt-4o", "claude-sonnet", "gemini-pro", "gemini-flash-lite"]
)
@pytest.mark.parametrize("factor", [1, 2])
def test_a_bill_well_above_the_plan_is_told_early_and_a_fair_one_never(
    tmp_path, caplog, model, factor
):
    told = []

    def dearer(body):
        def scale(counts):
            for name, value in counts.items():
                counts[name] = scale(value) if isinstance(value, dict) else value * factor
            return counts

        told.append("above the plan" in caplog.text)
        scale(body.get("usage") or body["usageMetadata"])

    with Provider(Answer(text="[0, 0, 0, 0, 0, 0]", edit=dearer)) as provider:
        setting = f"task=cheetah shots=1 model={model} model.api_base={provider.url}"
        summary = evaluate(tmp_path, setting, "episodes=1 max_steps=24 diagnose=false")
    assert told[-1] == (factor == 2) and len(summary["warnings"]) == factor - 1


def test_a_server_that_ignores_max_tokens_is_told_of_and_kept_within_the_budget(tmp_path):
    with Provider(Answer(text="up", reasoning_tokens=3500, delay=0.05)) as provider:
        setting = "task=grid_world concurrency=64 budget_usd=1 model.max_tokens=100"
        summary = evaluate(tmp_path, gpt(provider), setting)
        assert 0.8 < provider.billed_usd <= 1
    assert "3,501 tokens although model.max_tokens is 100" in summary["warnings"][0]


def test_the_budget_tells_what_was_billed_from_what_may_have_been(tmp_path):
    with Provider(Answer(status=502)) as provider:
        summary = evaluate(tmp_path, gpt(provider), "budget_usd=0.1 episodes=1")
    assert summary["cost_usd"] == 0
    assert re.search(r"\$0 was billed, up to \$0.09\d+ may have been", summary["reason"])


@pytest.mark.slow
@pytest.mark.parametrize("concurrency", [1, 16])
def test_episodes_that_always_get_a_400_hold_up_no_other(tmp_path, concurrency):
    setting = f"task=grid_world episodes=12 max_steps=2 concurrency={concurrency}"
    starts = [h["observation"] for h in records(evaluate(tmp_path / "look", setting), "episode")]
    refused = {0, 5}

    def reply(seen):
        bad = any(starts[number] in seen.text for number in refused)
        return Answer(status=400, text="Odd input.") if bad else "up"

    with Provider(reply) as provider:
        summary = evaluate(tmp_path, setting, gpt(provider))
        assert summary["episodes_completed"] == 10
        assert re.match(r"episodes 0, 5 could not go on: .*Odd input", summary["reason"])
        refused = {*range(6)}
        summary = evaluate(tmp_path, setting, gpt(provider), "tag=half")
    assert summary["episode_numbers"] == [*range(6, 12)]


def test_a_run_whose_every_episode_is_rejected_gives_up(tmp_path):
    with Provider(Answer(status=400, text="Odd input.")) as provider:
        summary = evaluate(tmp_path, "task=grid_world episodes=60 concurrency=1", gpt(provider))
    assert (summary["status"], provider.count) == ("incomplete", 25)


@pytest.mark.slow
def test_nothing_secret_from_an_address_or_a_header_is_stored_or_shown(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.setenv("LAB_LOGIN", "Basic HEADERSECRET")

    def echo(seen):
        said = "/v1?password=URL%2FSECRET&pin=7391, that is URL/SECRET or 7391, with HEADERSECRET"
        return Answer(status=400, text=said) if seen.number else "URL/SECRET HEADERSECRET"

    with Provider(echo) as provider:
        address = f"model.api_base={provider.url}/v1?password=URL%2FSECRET&pin=7391"
        words = ["model=gpt-4o", address, "model.headers_env.X-Login=LAB_LOGIN", "episodes=2"]
        words += [f"output_dir={tmp_path}", "max_steps=1", "concurrency=1", "wandb.mode=offline"]
        assert (main(words), main([*words, "--cfg", "job"])) == (1, 0)
        assert main(["report", str(tmp_path)]) == 0
    assert provider.requests[0][1] == "password=URL%2FSECRET&pin=7391"
    files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    everything = b"".join(files) + "".join(capsys.readouterr()).encode()
    assert b"password=***&pin=***" in everything
    assert not re.search(rb"URL(/|%2F)SECRET|HEADERSECRET|pin=7391|or 7391", everything)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at http://h/v1?a=1&b=x'y.", "at http://h/v1?a=***&b=***."),
        ("'gpu7:8000?pw=1'", "'gpu7:8000?pw=***'"),
        ("https://me:pw@h/v1?bare#access=1", "https://***@h/v1?***#access=***"),
        ("http://h/v1?c2VjcmV0==", "http://h/v1?***"),
        ("Why? a=b && c=d. See https://h/docs?", "Why? a=b && c=d. See https://h/docs?"),
    ],
)
def test_every_value_of_a_query_is_hidden_and_nothing_else(text, shown):
    assert redact(text) == shown == redact(shown)


def test_a_secret_that_an_earlier_release_stored_is_not_passed_on(tmp_path):
    folder = Path(evaluate(tmp_path, "episodes=2")["folder"])
    (folder / "episodes" / "00001.jsonl").unlink()
    stored = json.loads((folder / "summary.json").read_text())
    stored["warnings"] = ["No answer from http://h/v1?password=SECRET"]
    (folder / "summary.json").write_text(json.dumps(stored))
    assert "SECRET" not in str(lmact.load_results(tmp_path))

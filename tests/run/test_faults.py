"""Each fault is injected into a real launch, and must end in the result of a clean run."""

import errno
import os
import signal
import subprocess
import threading
from collections import Counter
from pathlib import Path

import pytest

from tests.support.provider import Answer, Provider
from tests.support.running import (
    evaluate,
    finish,
    only_summary,
    quiet,
    records,
    start,
    stumble_to_target,
    wait_until,
)

# The strict reading gives illegal moves, whose random replacements must be repeated too.
SETTING = (
    "task=grid_world model=gpt-4o shots=1 episodes=6 concurrency=3 model.retry_wait=0.01 "
    "prompt.reading=strict"
)


def overrides(provider):
    return f"{SETTING} model.api_base={provider.url}"


def launch(output_dir, provider, *more):
    return start(*quiet(output_dir), *overrides(provider).split(), *more, cwd=output_dir)


@pytest.fixture
def run(tmp_path, in_process):
    return lambda provider, *more: in_process(*quiet(tmp_path), *overrides(provider).split(), *more)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    with Provider(stumble_to_target) as provider:
        summary = evaluate(tmp_path_factory.mktemp("clean"), overrides(provider))
    assert summary["status"] == "complete" and summary["calls"] > 30
    assert 0 < summary["illegal_action_rate"] < 1
    return summary


def assert_like(clean, summary):
    assert summary["status"] == "complete"
    for key in ("scores", "illegal_action_rate", "repeat_action_fraction", "calls", "diagnosis"):
        assert summary[key] == clean[key]
    assert records(summary, "step") == records(clean, "step")


class Gate:
    """Answers the first requests at once, and holds the later ones until it is opened."""

    def __init__(self, free):
        self.free, self.opened = free, threading.Event()

    def __call__(self, seen):
        if seen.number >= self.free:
            self.opened.wait(240)
        return stumble_to_target(seen)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_keeps_the_replies_in_flight(tmp_path, clean, number):
    with Provider(gate := Gate(10)) as provider:
        process = launch(tmp_path, provider)
        wait_until(lambda: provider.count == 13)
        os.killpg(process.pid, number)
        while "Stopping" not in (line := process.stderr.readline()):
            assert line
        gate.opened.set()
        result = finish(process)
        assert result.returncode == 130 and "Traceback" not in result.stderr
        stopped = only_summary(tmp_path)
        assert (stopped["status"], stopped["calls"], provider.count) == ("incomplete", 13, 13)
        assert_like(clean, evaluate(tmp_path, overrides(provider)))
        assert provider.count == clean["calls"]


@pytest.mark.slow
def test_a_second_ctrl_c_does_not_wait(tmp_path, clean):
    with Provider(gate := Gate(10)) as provider:
        process = launch(tmp_path, provider)
        wait_until(lambda: provider.count == 13)
        os.killpg(process.pid, signal.SIGINT)
        while "Stopping" not in (line := process.stderr.readline()):
            assert line
        os.killpg(process.pid, signal.SIGINT)
        result = finish(process)
        gate.opened.set()
        assert result.returncode == 130 and "Traceback" not in result.stderr
        assert only_summary(tmp_path)["calls"] == 10
        assert_like(clean, evaluate(tmp_path, overrides(provider)))


@pytest.mark.slow
def test_a_second_writer_is_refused_and_a_kill_with_a_torn_line_resumes(tmp_path, clean):
    with Provider(gate := Gate(10)) as provider:
        process = launch(tmp_path, provider)
        wait_until(lambda: provider.count == 13)
        second = evaluate(tmp_path, overrides(provider))
        assert second["status"] == "incomplete" and "another process" in second["reason"]
        assert provider.count == 13

        process.kill()
        finish(process)
        gate.opened.set()
        killed = only_summary(tmp_path)
        assert killed["status"] == "incomplete"
        with max(Path(killed["folder"], "episodes").iterdir()).open("a") as journal:
            journal.write('{"type": "call", "step": 3, "ro')
        assert_like(clean, evaluate(tmp_path, overrides(provider)))
        # Only the three requests whose replies never arrived were sent again.
        assert provider.count == clean["calls"] + 3


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", str(tmp_path)]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("a small disk to fill takes the right to mount a tmpfs")
    yield tmp_path
    subprocess.run(["umount", "--lazy", str(tmp_path)], check=True)


@pytest.mark.slow
def test_a_full_disk_loses_no_reply(small_disk, clean):
    gate = Gate(10)

    def long_reply(seen):
        return f"{'so ' * 2000}Action: {gate(seen)}"

    with Provider(long_reply) as provider:
        process = launch(small_disk, provider)
        wait_until(lambda: provider.count == 13)
        with pytest.raises(OSError) as full:
            (small_disk / "filler").write_bytes(b"x" * 5_000_000)
        assert full.value.errno == errno.ENOSPC
        gate.opened.set()
        result = finish(process)
        assert result.returncode == 1 and "is full" in result.stderr
        assert "Traceback" not in result.stderr
        (small_disk / "filler").unlink()
        assert_like(clean, evaluate(small_disk, overrides(provider)))
        assert provider.count == clean["calls"]


@pytest.mark.slow
def test_a_spent_budget_stops_cleanly_and_the_next_launch_goes_on(tmp_path, clean, run):
    cap = clean["cost_usd"] / 2
    short = "model.max_tokens=16"
    with Provider(stumble_to_target) as provider:
        result = run(provider, f"budget_usd={cap}", short)
        assert result.returncode == 1 and "budget_usd" in result.stderr
        stopped = only_summary(tmp_path)
        assert stopped["cost_usd"] == pytest.approx(provider.billed_usd) and stopped["scores"]
        assert provider.billed_usd <= cap and stopped["calls"] == stopped["steps"]
        assert_like(clean, evaluate(tmp_path, overrides(provider), short))
        assert provider.count == clean["calls"]


def test_outages_are_retried_and_never_scored(tmp_path, clean, run):
    faults = {
        2: Answer(status=429, text="Slow down.", headers={"retry-after": "0.2"}),
        5: Answer(status=500, text="Oops."),
        6: Answer(status=503, text="Overloaded."),
        9: Answer(drop=True),
        12: Answer(text="up", delay=60),
        15: Answer(body=b"<html>Bad gateway</html>"),
    }
    with Provider(lambda seen: faults.get(seen.number) or stumble_to_target(seen)) as provider:
        result = run(provider, "model.timeout=2")
    assert result.returncode == 0 and "trying again" in result.stderr
    assert_like(clean, only_summary(tmp_path))
    assert provider.count >= clean["calls"] + len(faults)


@pytest.mark.slow
def test_what_cannot_finish_is_incomplete_and_the_other_jobs_go_on(tmp_path, clean, run):
    """Three jobs of one sweep meet a lasting outage, an oversized prompt and a bad key."""
    faults = {
        101: Answer(status=503, text="Down for the day."),
        102: Answer(status=400, text="This model's maximum context length is 8 tokens."),
        103: Answer(status=401, text="Incorrect API key provided."),
    }

    def limit(seen):
        return seen.body.get("max_tokens") or seen.body["max_completion_tokens"]

    with Provider(lambda seen: faults.get(limit(seen)) or stumble_to_target(seen)) as provider:
        result = run(provider, "model.retries=2", "model.max_tokens=101,102,103,104")
        assert result.returncode == 1 and "3 of 4 runs are incomplete" in result.stderr
        sent = Counter(map(limit, provider.seen))
        assert 3 <= sent[101] <= 9 and sent[102] == 6 and 1 <= sent[103] <= 3
        assert sent[104] == clean["calls"]
        faults.clear()
        for tokens in (101, 102, 103, 104):
            assert_like(
                clean, evaluate(tmp_path, overrides(provider), f"model.max_tokens={tokens}")
            )


def test_a_journal_that_no_longer_replays_is_refused_and_kept(tmp_path, run):
    with Provider(stumble_to_target) as provider:
        summary = evaluate(tmp_path, overrides(provider), "episodes=1")
        path = Path(summary["folder"], "episodes", "00000.jsonl")
        header, call, step = path.read_text().splitlines(keepends=True)[:3]
        altered = header + call + step.replace('"reward": 0.0', '"reward": 0.5')
        path.write_text(altered)
        before = provider.count
        result = run(provider, "episodes=1")
        assert result.returncode == 1 and "no longer replays: step 0" in result.stderr
        assert path.read_text() == altered and provider.count == before

"""Rate limits are counted as each provider counts them, and never starve a cache."""

import asyncio
import re
import time

import pytest

from lmact.cli.main import main
from lmact.core import Reply, Usage
from lmact.models.api import ApiModel
from lmact.models.base import Client
from lmact.run import stopping, throttle
from lmact.run.model_caller import ModelCaller
from lmact.run.stopping import Stop
from tests.support.api_models import episode, preset
from tests.support.provider import Answer, Provider
from tests.support.running import evaluate, gpt

LIMIT = 450_000


@pytest.mark.parametrize(
    ("name", "counted"),
    [("claude-sonnet", 100), ("gemini-pro", 1000), ("gpt-4o", 2048), ("vllm", 1000)],
)
def test_tokens_count_as_the_provider_counts_them(name, counted):
    model = preset(name, tokens_per_minute=60, **{"id": "x"} if name == "vllm" else {})
    assert model.rate_limited_seconds(Usage(input=1000, cached=900, cache_write=50)) == counted


class Simulated(Client):
    """Answers in ten seconds, and forgets a prefix after five idle minutes."""

    def __init__(self, model):
        self.model, self.last_use, self.sent = model, {}, []

    async def complete(self, request):
        now, prefix = time.monotonic(), request.prompt.frozen_digest
        cold = now - self.last_use.get(prefix, -1e9) > 300
        usage = self.model.billing.planned_usage(request, first=cold)
        self.last_use[prefix] = now
        self.sent.append((now, cold, self.model.rate_limited_tokens(usage)))
        await asyncio.sleep(10)
        return Reply(text="", usage=usage)


def in_simulated_time(coroutine, monkeypatch):
    clock, loop = [0.0], asyncio.new_event_loop()

    def skip_ahead(timeout):
        clock[0] += timeout + 1e-6
        return []

    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: clock[0])
        patch.setattr(loop._selector, "select", skip_ahead)
        patch.setattr(stopping, "_POLL_SECONDS", 1e6)
        patch.setattr(throttle, "_POLL_SECONDS", 0.5)
        loop.run_until_complete(coroutine)
    loop.close()


@pytest.mark.parametrize("name", ["claude-sonnet", "gpt"])
@pytest.mark.parametrize("share", [1, 1 / 4])
def test_each_episode_writes_its_cache_once_and_the_limit_is_kept_and_used(
    name, share, monkeypatch
):
    model = preset(name, tokens_per_minute=LIMIT)
    client = Simulated(model)
    monkeypatch.setattr(ApiModel, "connect", lambda self: client)
    episodes = [episode(shots=8, steps=12, seed=seed) for seed in range(16)]

    async def play(caller, requests):
        for request in requests:
            first = request is requests[0]
            await caller.call(request, lambda *_: asyncio.sleep(0), pytest.fail, first=first)

    async def play_all():
        caller = ModelCaller(model, Stop(), None, share)
        await asyncio.gather(*(play(caller, requests) for requests in episodes))

    in_simulated_time(play_all(), monkeypatch)
    times, cold, tokens = zip(*client.sent, strict=True)
    assert sum(cold) == 16 and min(tokens[0], 170_000) == 170_000
    allowed = [LIMIT * share * (moment - times[0]) / 60 + tokens[0] for moment in times]
    assert all(sum(tokens[: n + 1]) <= most + 1 for n, most in enumerate(allowed))
    assert sum(tokens) > 0.7 * allowed[-1]


@pytest.mark.slow
def test_plan_knows_the_limit(tmp_path, capsys):
    def row(more):
        words = f"plan task=cheetah shots=1 episodes=16 output_dir={tmp_path} {more}"
        assert main(words.split()) == 0
        line = next(each for each in capsys.readouterr().out.splitlines() if " yes " in each)
        return [float(cell) for cell in re.sub("[$,]", "", line).split()[-7:] if cell != "yes"]

    *_, free, _, _ = row("model=gemini-pro")
    requests, _, cached, _, _, at_once, hours = row("model=gemini-pro model.requests_per_minute=1")
    assert (at_once, hours) == (2, round(requests / 60, 1))
    # Some 39,000 tokens are stored for a further minute at each request.
    # The demonstration, and on average somewhat less than half as much of the history.
    assert 39_000 < (cached - free) / requests / (4.5e-6 / 60) < 1.5 * 39_000
    _, uncached, cached, *_ = row("model=gpt-4o model.requests_per_minute=0.1")
    assert cached == uncached


def test_a_run_keeps_no_more_episodes_in_flight_than_its_plan_says(tmp_path, monkeypatch):
    monkeypatch.setattr("lmact.cost.plans.CACHE_IDLE_SECONDS", 0.05)
    with Provider(Answer(text="up", delay=0.1)) as provider:
        limited = "task=grid_world episodes=6 max_steps=2 model.requests_per_minute=6000"
        assert evaluate(tmp_path, gpt(provider), limited)["status"] == "complete"
    assert provider.most_in_flight <= 2

"""`model.caching=auto`, against a Gemini whose implicit cache serves only whole prompts."""

import random

import pytest

from lmact.cli.tables import estimate_in_words
from tests.support.api_models import episode, preset, with_client
from tests.support.jobs import planned
from tests.support.provider import Answer, Provider

EPISODES = [
    episode(shots=1, steps=40, images=True, demonstration_steps=20, seed=seed) for seed in range(10)
]


def bills(caching, hit_rate):
    """What each episode was billed."""
    rng, model_costs, billed = random.Random(0), [], [0.0]

    def answer(seen):
        return Answer(text="fire", implicit_hit=not seen.stored and rng.random() < hit_rate)

    async def play(client):
        for requests in EPISODES:
            for request in requests:
                model_costs.append((await client.complete(request)).cost_usd)
                assert model_costs[-1] <= model.billing.worst_cost(request)
            model_costs.append(await client.release(requests[0].prompt.frozen_digest))
            billed.append(provider.billed_usd - sum(billed))

    with Provider(answer) as provider:
        model = preset("gemini-pro", provider, caching=caching)
        with_client(model, play)
    assert sum(model_costs) == pytest.approx(provider.billed_usd, rel=0.01)
    assert not provider.live_caches
    return billed[1:]


@pytest.fixture(scope="module")
def named():
    return bills(True, 0)


@pytest.mark.slow
def test_it_takes_up_the_implicit_cache_that_hits(named):
    auto, implicit = bills("auto", 1), bills("implicit", 1)
    assert sum(auto[-5:]) <= 1.02 * sum(implicit[-5:]) < 0.8 * sum(named[-5:])


@pytest.mark.slow
@pytest.mark.parametrize("hit_rate", [0, 0.5, 0.8])
def test_it_costs_little_more_than_named_caches_at_any_hit_rate(named, hit_rate):
    assert sum(bills("auto", hit_rate)) <= 1.05 * sum(named)


@pytest.mark.slow
def test_the_plan_shows_both_ends(tmp_path):
    setting = f"task=cheetah model=gemini-pro shots=1 max_steps=30 output_dir={tmp_path}"
    (auto,), (named,), (implicit,) = (
        planned(setting, more) for more in ("", "model.caching=true", "model.caching=implicit")
    )
    assert auto.plan.cost == named.plan.cost
    assert auto.plan.input_at_best == pytest.approx(implicit.plan.cost.input_cached)
    assert "implicit cache hits" in estimate_in_words([auto])
    assert "implicit" not in estimate_in_words([named])

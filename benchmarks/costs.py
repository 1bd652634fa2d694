"""What full episodes cost, by the bill of a server that follows each provider's caching rules."""

import ast
import os
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import stdev

import numpy as np

import lmact
from benchmarks.measuring import Row
from lmact.jobs import Job
from lmact.results.schema import Summary
from lmact.tasks.actions import format_numbers
from lmact.tasks.cheetah import expert
from tests.support.jobs import planned
from tests.support.provider import Answer, Provider, Seen
from tests.support.provider_billing import floor_input_cost, rates

_QUIET = "diagnose=false wandb.mode=disabled"
_IMPLICIT = "gemini-pro model.caching=implicit"
# The provider answers at once, so storage is charged as if each reply took this long.
_SECONDS_PER_REQUEST = 10
_EARLIER_COMMIT = "4757a53"
# Played in place of 100 where every episode is as long as any other.
_SAMPLED_EPISODES = 2
_THINKING_TOKENS = 500


def cost(tasks: Sequence[str] = ("cheetah", "phoenix")) -> Iterator[Row]:
    token_errors, cost_errors = {}, {}
    for task in tasks:
        for model in ("gpt", "claude-sonnet", "gemini-pro", _IMPLICIT):
            setting = f"task={task} model={model} episodes=1"
            for shots in (0, 1, min(16, _plan(f"{setting} shots=1").most_shots or 0)):
                estimate = _plan(f"{setting} shots={shots}").plan
                provider, summary = _play(f"{setting} shots={shots}")
                name = f"{task}, {model}, shots={shots}"
                yield _against_the_floor(name, provider)
                token_errors[name] = estimate.input_tokens / summary["tokens"]["input"] - 1
                cost_errors[name] = estimate.cost.input_cached / _input_usd(provider) - 1
    for measure, errors in (("tokens sent", token_errors), ("input cost", cost_errors)):
        name, worst = max(errors.items(), key=lambda pair: abs(pair[1]))
        figure = f"{worst:+.1%} ({name})"
        yield Row(f"plan against {measure}, worst of these", figure, "10%", abs(worst) <= 0.1)


def trials(tasks: Sequence[str] = ("dark_room", "grid_world", "phoenix")) -> Iterator[Row]:
    for task in tasks:
        for model in ("gpt", "claude-sonnet", "gemini-pro", _IMPLICIT):
            steps = "max_steps=25" if task == "phoenix" else ""
            setting = f"task={task} model={model} shots=1 trials=5 prompt.rewards=true {steps}"
            provider, _ = _play(f"{setting} episodes=1", "up" if task != "phoenix" else "fire")
            yield _against_the_floor(f"{task}, {model}, trials=5", provider)


def sweep(shot_counts: Sequence[int] = (0, 1, 4, 16)) -> Iterator[Row]:
    """The README's sweep, at several shares of requests for which the implicit cache hits."""

    def totals(caching: str, hit_rate: float) -> tuple[float, float]:
        paid = floor = 0.0
        for shots in shot_counts:
            setting = f"task=phoenix model=gemini-pro model.caching={caching} shots={shots}"
            provider, summary = _play(f"{setting} episodes=1", "fire", hit_rate)
            # As if 100 episodes had run to their limit of 100 steps.
            scale = 100 * 100 / summary["calls"]
            paid += scale * _input_usd(provider)
            floor += scale * floor_input_cost(provider.seen)
        return paid, floor

    named, floor = totals("true", 0.0)
    name = "input of the README's sweep"
    yield Row(f"{name}, named caches alone", f"${named:,.0f}", "$3,400", named <= 3400)
    for hit_rate in (1.0, 0.0, 0.5):
        paid, _ = totals("auto", hit_rate)
        base, words, most = (floor, "the floor", 1.1) if hit_rate == 1 else (named, "that", 1.05)
        figure = f"{paid / base:.3f}x {words} (${paid:,.0f})"
        yield Row(f"{name}, {hit_rate:.0%} implicit hits", figure, f"{most}x", paid <= most * base)


def tenth() -> Iterator[Row]:
    """A cheetah sweep with `precision` and flex, against the same without either."""
    shots = "shots=0,1,2,4,8,16 -m"
    with tempfile.TemporaryDirectory() as folder, Provider(_uneven_player) as earlier:
        archive = subprocess.run(
            ["git", "archive", _EARLIER_COMMIT],
            cwd=Path(__file__).parents[1],
            check=True,
            stdout=subprocess.PIPE,
        )
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
        words = f"task=cheetah model=gemini-flash episodes={_SAMPLED_EPISODES} {shots} -y {_QUIET}"
        command = [sys.executable, "-m", "lmact", *words.split(), f"model.api_base={earlier.url}"]
        environment = os.environ | {"PYTHONPATH": folder}
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    before = (_input_usd(earlier) + earlier.accounts.output_usd) * 100 / _SAMPLED_EPISODES

    with tempfile.TemporaryDirectory() as folder, Provider(_uneven_player) as provider:
        words = f"task=cheetah model=gemini-flash model.service_tier=flex precision=0.05 {_QUIET}"
        where = f"output_dir={folder} model.api_base={provider.url}"
        summaries = lmact.sweep(f"{words} {where} {shots.removesuffix('-m')}".split())
    played = [len(each["scores"]) for each in summaries]
    spread = stdev(score for each in summaries for score in each["scores"])
    name = "cheetah sweep, standard deviation of the player's scores"
    # A steadier player would make the target easier than it was set.
    yield Row(name, f"{spread:.1f}", "3 or more", spread >= 3)
    yield Row("cheetah sweep, episodes in a run", f"{min(played)} to {max(played)}")
    for seconds in (_SECONDS_PER_REQUEST, 60, 300):
        paid = _input_usd(provider, seconds) + provider.accounts.output_usd
        figure = f"{paid / before:.3f}x (${paid:,.0f}; ${before:,.0f} at {_EARLIER_COMMIT})"
        name = f"cheetah sweep, the whole bill, flex replies of {seconds} s"
        yield Row(name, figure, "0.1x", paid <= before / 10)


def _uneven_player(seen: Seen) -> Answer:
    """The cheetah's expert, with a strength that the episode's first observation decides."""
    blocks = seen.blocks
    # Each demonstration and each step is a block of its own.
    first = next(block.text for block in blocks[1:] if block.text.count("'position'") == 1)
    strength = random.Random(re.search(r"\{'position'.*?\}", first)[0]).uniform(0.8, 1.0)
    state = ast.literal_eval(re.search(r"\{'position'.*?\}", blocks[-1].text)[0])
    torques = expert.torques(
        expert.shipped_layers(), np.array(state["position"] + state["velocity"])
    )
    return Answer(text=format_numbers(strength * torques), reasoning_tokens=_THINKING_TOKENS)


def _play(setting: str, reply: str = "?", hit_rate: float = 0.0) -> tuple[Provider, Summary]:
    """Gemini's implicit cache hits every time if it is asked for, and otherwise at `hit_rate`."""
    rng = random.Random(setting)

    def answer(seen: Seen) -> Answer:
        return Answer(text=reply, implicit_hit="implicit" in setting or rng.random() < hit_rate)

    with tempfile.TemporaryDirectory() as folder, Provider(answer) as provider:
        where = f"output_dir={folder} model.api_base={provider.url}"
        summary = lmact.evaluate(f"{setting} {_QUIET} {where}".split())
    if summary["status"] != "complete":
        raise SystemExit(f"{setting}: {summary['reason']}")
    return provider, summary


def _against_the_floor(name: str, provider: Provider) -> Row:
    paid, floor = _input_usd(provider), floor_input_cost(provider.seen)
    sent = [(seen.usage["input"], seen.model) for seen in provider.seen]
    uncached = sum(tokens * rates(model, tokens).input for tokens, model in sent) / 1e6
    figure = f"{paid / floor:.3f}x (${paid:.2f}; ${uncached:.2f} uncached)"
    return Row(
        f"input cost, {name.replace(_IMPLICIT, 'gemini-pro implicit')}",
        figure,
        "1.1x",
        paid <= 1.1 * floor,
    )


def _input_usd(provider: Provider, seconds: float = _SECONDS_PER_REQUEST) -> float:
    """With the making and the storage of named caches."""
    named = [seen.stored for seen in provider.seen if seen.stored]
    hourly = sum(cache.tokens * rates(cache.model, 0).storage for cache in named) / 1e6
    return provider.accounts.input_usd + hourly * seconds / 3600


def _plan(overrides: str) -> Job:
    with tempfile.TemporaryDirectory() as folder:
        return planned(f"{overrides} {_QUIET} output_dir={folder}")[0]

"""What full episodes cost, by the bill of a server that follows each provider's caching rules."""

import tempfile
from collections.abc import Iterator

import lmact
from benchmarks.measuring import Row
from lmact.launch.arguments import parse_arguments
from lmact.launch.checking import prepared
from lmact.models.api.litellm_internals import load_tokenizer
from lmact.run.jobs import Job
from tests.support.provider import Provider
from tests.support.provider_billing import ideal_input_cost


def cost() -> Iterator[Row]:
    plan_errors = []
    for task in ("cheetah", "phoenix"):
        for model in ("gpt", "claude-sonnet", "gemini-pro"):
            setting = f"task={task} model={model} episodes=1 diagnose=false wandb.mode=disabled"
            for shots in (1, min(16, _plan(f"{setting} shots=1").most_shots or 0)):
                job = _plan(f"{setting} shots={shots}")
                with tempfile.TemporaryDirectory() as folder, Provider("?") as provider:
                    where = f"shots={shots} output_dir={folder} model.api_base={provider.url}"
                    summary = lmact.evaluate(f"{setting} {where}".split())
                instruction = provider.seen[-1].text.rpartition("\n")[2]
                ideal = ideal_input_cost(provider.seen, len(load_tokenizer().encode(instruction)))
                paid = provider.accounts.input_usd
                uncached = job.estimate.cost.input_uncached
                figure = f"{paid / ideal:.3f}x (${paid:.2f}; ${uncached:.2f} uncached)"
                if stored := provider.seen[-1].stored:
                    figure += f"; storage ${stored.tokens * 4.5e-6:.2f} an hour"
                name = f"input cost, {task}, {model}, shots={shots}"
                yield Row(name, figure, "1.1x", paid <= 1.1 * ideal)
                plan_errors.append(abs(job.estimate.input_tokens / summary["tokens"]["input"] - 1))
    worst = max(plan_errors)
    yield Row("plan against tokens sent, worst of these", f"{worst:.1%}", "10%", worst <= 0.1)


def _plan(overrides: str) -> Job:
    with tempfile.TemporaryDirectory() as folder:
        arguments = parse_arguments(f"{overrides} output_dir={folder}".split())
        with prepared(arguments, to_run=False) as sweep:
            return sweep.jobs[0]

"""The tables of a sweep's results and of its plan."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from lmact.cost.plans import Plan
from lmact.jobs import Job
from lmact.prices.billing import Cost
from lmact.reporting.findings import finding_sentences
from lmact.results.gain import gains
from lmact.results.labels import variants
from lmact.results.metrics import total_cost
from lmact.results.schema import Summary
from lmact.terminal.output import dollars, say, show_table

_SETTING = ("task", "model", "modality", "variant", "shots")
_MOST_NAMED = 2
_MOST_TRIALS_SHOWN = 6


def show_results(summaries: Sequence[Summary]) -> None:
    paid = any(summary["cost_usd"] != 0 for summary in summaries)
    gain = {run["folder"]: each.effect.mean for each in gains(summaries) for run in each.runs}
    rows = [
        [
            _episodes(summary),
            _by_trial(summary),
            _number(summary["score_mean"]),
            " to ".join(map(_number, summary["score_ci95"] or ())),
            _number(summary["score_normalized"]),
            _number(gain.get(summary["folder"])),
            _percent(summary["illegal_action_rate"]),
            _strictly_illegal(summary),
            _percent(summary["repeat_action_fraction"]),
            dollars(summary["cost_usd"]) if paid and summary["calls"] else "",
            *_training(summary),
            status(summary),
        ]
        for summary in summaries
    ]
    scores = ("by trial", "score", "95% interval", "norm.", "gain over\nno memory")
    header = ("episodes", *scores, "illegal", "if read\nstrictly", "repeat", "cost")
    show_runs(summaries, (*header, "training\ntime", "training\ntokens", "status"), rows)
    if paid and len(summaries) > 1:
        say(f"Total cost of these runs: {dollars(total_cost(s['cost_usd'] for s in summaries))}")
    for sentence in finding_sentences(summaries):
        say(sentence)


def _strictly_illegal(summary: Summary) -> str:
    rate = summary.get("illegal_action_rate_strict")
    return "" if rate == summary["illegal_action_rate"] else _percent(rate)


def _by_trial(summary: Summary) -> str:
    means = [_number(mean) for mean in summary.get("trial_scores", ())]
    if len(means) > _MOST_TRIALS_SHOWN:
        means[_MOST_TRIALS_SHOWN - 2 : -1] = ["..."]
    return " ".join(means) if len(means) > 1 else ""


def _training(summary: Summary) -> list[str]:
    took = summary.get("training")
    return [f"{took['seconds']:,.0f} s", f"{took['tokens']:,}"] if took else ["", ""]


def status(summary: Summary) -> str:
    words: list[str] = [] if summary["status"] == "complete" else [summary["status"]]
    counted = summary.get("episodes_counted", summary["episodes_completed"])
    if counted < summary["episodes_completed"]:
        words.append(f"{counted} counted")
    if failed := summary.get("failed_episodes"):
        words.append(f"{len(failed)} failed")
    if summary["warnings"]:
        words.append("see warning")
    return ", ".join(words)


def show_plan(jobs: Sequence[Job]) -> None:
    rows = []
    for job in jobs:
        size, plan = job.largest, job.plan
        cost = plan and plan.cost
        amounts = (
            (cost.input_uncached, cost.input_cached, cost.output_at_most) if cost else [None] * 3
        )
        rows.append(
            [
                f"{size.tokens:,}" if size else "",
                f"{size.images:,}" if size else "",
                f"{size.bytes:,}" if size else "",
                "no" if job.skipped else "yes",
                "" if job.most_shots is None else f"{job.most_shots:,}",
                f"{plan.requests:,}" if plan else "",
                f"{plan.training_tokens:,}" if plan and plan.training_tokens else "",
                *(dollars(amount) if plan else "" for amount in amounts),
                _expected(job),
                *_under_rate_limits(job),
            ]
        )
    header = ("tokens", "images", "bytes", "fits", "most\nshots", "requests", "training\ntokens")
    costs = ("input,\nno cache", "input,\ncached", "output,\nat most", "expected")
    runs = [
        job.description | {"status": "skipped" if job.skipped else "planned", "reason": job.skipped}
        for job in jobs
    ]
    show_runs(runs, (*header, *costs, "episodes\nat once", "hours,\nat least"), rows)
    models = (model for job in jobs for model in job.spec.policy.models().values())
    for prices in dict.fromkeys(filter(None, (model.billing.describe() for model in models))):
        say(f"Prices of {prices}")


def _expected(job: Job) -> str:
    return dollars(job.forecast.usd) if job.forecast and job.forecast.usd else ""


def _under_rate_limits(job: Job) -> list[str]:
    if not (plan := job.plan) or not plan.rate_limited_seconds:
        return ["", ""]
    at_once = plan.episodes_at_once(job.spec.concurrency)
    return [f"{at_once:,}", f"{plan.rate_limited_seconds / 3600:,.1f}"]


def estimate_in_words(jobs: Sequence[Job]) -> str:
    plans = [job.plan for job in jobs if job.plan]
    requests = sum(each.requests for each in plans)
    tokens = sum(each.input_tokens for each in plans)
    words = f"Up to {requests:,} requests and about {tokens:,} input tokens are left."
    if training := sum(each.training_tokens for each in plans):
        words += f" Training reads about {training:,} tokens, unless its adapters are stored."
    unpriced = sorted({j.spec.policy.name for j in jobs if j.plan and not j.plan.cost})
    cost = priced_total(jobs)
    if cost.input_uncached or cost.output_at_most:
        words += (
            f" Input: {dollars(cost.input_cached)} with caching as set up, "
            f"{dollars(cost.input_uncached)} without. "
            f"Output: at most {dollars(cost.output_at_most)}."
        )
    if saving := sum(map(_implicit_saving, plans)):
        least = dollars(cost.input_cached - saving)
        words += f" If Gemini's implicit cache hits, the input costs as little as {least}."
    if unpriced:
        words += f" The price of {', '.join(unpriced)} is unknown and not counted."
    return words


def _implicit_saving(plan: Plan) -> float:
    if plan.cost is None or plan.input_at_best is None:
        return 0.0
    return max(plan.cost.input_cached - plan.input_at_best, 0.0)


def priced_total(jobs: Sequence[Job]) -> Cost:
    costs = [job.plan.cost for job in jobs if job.plan and job.plan.cost]
    return Cost(
        input_uncached=sum(cost.input_uncached for cost in costs),
        input_cached=sum(cost.input_cached for cost in costs),
        output_at_most=sum(cost.output_at_most for cost in costs),
    )


def show_runs(
    runs: Sequence[Mapping[str, Any]], header: Sequence[str], rows: Sequence[list[str]]
) -> None:
    """What all runs have in common goes above the table, and skips and warnings below it."""
    settings: list[dict[str, Any]] = [
        {**run, "variant": variant, "model": run.get("given_label") or run["model"]}
        for run, variant in zip(runs, variants(runs), strict=True)
    ]
    varying = [k for k in _SETTING if k == "shots" or len({each[k] for each in settings}) > 1]
    say(_name(settings[0], [key for key in _SETTING if key not in varying]))
    named = [[str(each[key]) for key in varying] for each in settings]
    table = [name + row for name, row in zip(named, rows, strict=True)]
    show_table([*varying, *header], table, len(varying) - 1)
    notes = defaultdict(list)
    for each in settings:
        if each["status"] == "skipped":
            notes["Skipped", f"{each['reason']}."].append(_name(each, varying))
        for warning in each.get("warnings", ()):
            notes["Warning", warning].append(_name(each, varying))
    for (kind, note), names in notes.items():
        which = "; ".join(names) if len(names) <= _MOST_NAMED else f"{len(names)} settings"
        say(f"{kind} ({which}): {note}")


def _name(setting: dict[str, Any], keys: Sequence[str]) -> str:
    words = (setting[key] if key == "variant" else f"{key}={setting[key]}" for key in keys)
    return " ".join(filter(None, words))


def _episodes(summary: Summary) -> str:
    done, wanted = summary["episodes_completed"], summary["episodes"]
    return {"complete": f"{done}", "incomplete": f"{done}/{wanted}"}.get(summary["status"], "")


def _number(value: float | None) -> str:
    return "" if value is None else f"{round(value, 2) + 0.0:.{2 if abs(value) < 100 else 1}f}"


def _percent(value: float | None) -> str:
    return "" if value is None else f"{value:.1%}"

"""Names for runs that tell them apart in a table or a legend."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

_PROMPTS = {
    "plain": "plain prompt",
    "legal": "legal actions listed",
    "cot": "chain of thought",
    "cot_legal": "chain of thought and legal actions",
}
# What a setting does when it is not at its default. `{}` is its value.
_IN_WORDS = {
    "demos.resample": "one draw",
    "demos.repeat": "one demonstration repeated",
    "demos.shuffle_actions": "shuffled actions",
    "demos.permute_actions": "renamed actions",
    "demos.noise": "{:.0%} random actions in demonstrations",
    "prompt.past_actions": "own actions hidden",
    "prompt.past_trials": "no memory",
    "prompt.shuffle_rewards": "shuffled rewards",
    "prompt.rewards": "rewards shown",
    "prompt.rules": "rules stated",
    "prompt.layout": "{} layout",
    "prompt.reading": "{} reading",
    "prompt.answer": "answers by {} call",
    "demos.filler": "{:,} tokens of padding",
    "demos.pad_to_shots": "as long as {:,} shots",
    "demos.modality": "demonstrations as {}",
    "demos.min_score": "demonstrations that score {:g} or more",
    "demos.filler_kind": "padded with {}",
    "demos.filler_at": "padding {} the demonstrations",
    "model.adapter": "with adapter {}",
    "split": "{} split",
    "replay": "replay",
    "trials": "{} trials",
}
# Where a value reads badly in the words of its key.
_VALUES_IN_WORDS = {
    ("prompt.answer", "text"): "answers in text",
    ("demos.filler_kind", "other_task"): "padded with another task",
    ("demos.filler_kind", "other_rule"): "padded with another rule",
    ("demos.filler_kind", "repeat"): "padded by repeating",
    ("split", "unseen"): "held-out rules",
    ("split", "train"): "training starts",
}
_METHODS = {
    "in_context": "in-context learning",
    "finetune": "fine-tuning",
    "code": "a written program",
}
# What the text of a shipped task's hidden rule stands for.
_HIDDEN_RULES = {
    "bandit": "The best arm",
    "dark_room": "The goal's cell",
    "cue": "The right actions",
}

READING, _HISTORY = "prompt.reading", "method.history"


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def as_overrides(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={_short(value)}" for key, value in settings.items())


def in_words(settings: Mapping[str, Any]) -> str:
    """Prompts and controls in plain words, and any other setting as it is typed."""
    return ", ".join(_in_words(key, value) for key, value in settings.items())


def _in_words(key: str, value: Any) -> str:
    if key == "prompt" and value in _PROMPTS:
        return _PROMPTS[value]
    if isinstance(value, str) and (key, value) in _VALUES_IN_WORDS:
        return _VALUES_IN_WORDS[key, value]
    if key not in _IN_WORDS or value is None:
        return as_overrides({key: value})
    return _IN_WORDS[key].format(value if isinstance(value, int | float) else _short(value))


def method_in_words(preset: str) -> str:
    return _METHODS.get(preset, preset)


def hidden_rule_in_words(task: str) -> str:
    return _HIDDEN_RULES.get(task, "As the task writes it")


def reads_leniently(identity: Mapping[str, Any]) -> bool:
    return bool(identity.get("prompt", {}).get("reading") == "lenient")


def reading_of(summary: Mapping[str, Any]) -> str | None:
    """How its replies were read. None where it cannot matter, as for baselines."""
    if reads_leniently(summary["identity"]):
        return "lenient"
    model = flatten(summary["identity"]["model"])
    ids = [key.removesuffix("id") for key in model if key.rpartition(".")[2] == "id"]
    picks = bool(ids) and all(model.get(f"{prefix}decoding") == "legal" for prefix in ids)
    return "strict" if summary["calls"] and not picks else None


def with_todays_defaults(summaries: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Each `variant` as if all had been run today, for the settings whose default has changed.

    An earlier default is named only where one of the runs speaks of that setting.
    """
    spoken = {key for each in summaries for key in (*each["variant"], *flatten(each["identity"]))}
    found = []
    for summary in summaries:
        variant, method = dict(summary["variant"]), summary["identity"].get("method", {})
        variant.pop(READING, None)
        if READING in spoken and reading_of(summary) == "strict":
            variant[READING] = "strict"
        if _HISTORY in spoken and method.get("preset") in ("retrieval", "finetune"):
            variant.pop(_HISTORY, None)
            if (history := method.get("history", 0)) is not None:
                variant[_HISTORY] = history
        found.append({**summary, "variant": variant})
    return found


def variants(summaries: Sequence[Mapping[str, Any]]) -> list[str]:
    return [as_overrides(settings) for settings in variant_settings(summaries)]


def variant_settings(summaries: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """For each run, what sets it apart besides its task, model, modality and shots.

    That is its `variant`, plus whatever else differs between runs that would look the same, such
    as the prompt's wording or Stockfish's version.
    """
    summaries = [under_label(each, each.get("given_label")) for each in summaries]
    lookalikes = defaultdict(list)
    for summary in summaries:
        lookalikes[_look(summary)].append(flatten(summary["identity"]))
    labels = []
    for summary in summaries:
        own, others = flatten(summary["identity"]), lookalikes[_look(summary)]
        differing = {
            key: value
            for key, value in own.items()
            if key != "shots" and any(other.get(key, ...) != value for other in others)
        }
        labels.append({**summary["variant"], **differing})
    return labels


def under_label(summary: Mapping[str, Any], label: str | None) -> Mapping[str, Any]:
    """A label stands for the model with its own settings, such as its id."""
    if not label:
        return summary
    variant = {k: v for k, v in summary["variant"].items() if not k.startswith("model.")}
    return {**summary, "model": label, "variant": variant}


def without(summary: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    """As if these dotted keys had not been set."""

    def pruned(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
        return {
            key: pruned(value, f"{prefix}{key}.") if isinstance(value, Mapping) else value
            for key, value in tree.items()
            if f"{prefix}{key}" not in keys
        }

    return {
        **summary,
        "identity": pruned(summary["identity"]),
        "variant": pruned(summary["variant"]),
    }


def with_labels(summaries: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Adds a `label` that tells each run from the others, and a `series_label` without shots."""
    named = [under_label(each, each.get("given_label")) for each in with_todays_defaults(summaries)]
    labelled = []
    for summary, shown, variant in zip(summaries, named, variants(named), strict=True):
        series = f"{summary['task']} {shown['model']} {summary['modality']} {variant}".rstrip()
        labels = {"label": f"{series} shots={summary['shots']}", "series_label": series}
        labelled.append({**labels, **summary, **labels})
    return labelled


def run_names(runs: Sequence[Mapping[str, Any]]) -> list[str]:
    """Each run's task, model and shots, and whatever else tells it from the others."""
    several_modalities = len({run["modality"] for run in runs}) > 1
    names = []
    for run, variant in zip(runs, variant_settings(runs), strict=True):
        own = {k: v for k, v in variant.items() if any(r["variant"].get(k) != v for r in runs)}
        words = [run["task"], run.get("given_label") or run["model"]]
        words += [run["modality"]] * several_modalities
        names.append(" ".join([*words, as_overrides({**own, "shots": run["shots"]})]))
    return names


def _look(summary: Mapping[str, Any]) -> str:
    shown = [summary[key] for key in ("task", "model", "modality", "variant")]
    return json.dumps([*shown, summary["status"] == "skipped"], sort_keys=True)


def _short(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    return text if len(text) <= 48 else f"{text[:20]}...{text[-25:]}"

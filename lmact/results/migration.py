"""Reads what earlier releases stored as today's formats. Nothing on disk is changed."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from lmact.core import derive_seed
from lmact.demos.means import exact_random_mean
from lmact.errors import redact_tree
from lmact.prompts.thinking import read_answer
from lmact.results.journal import Header, Journal
from lmact.results.schema import Summary

if TYPE_CHECKING:
    from lmact.models.base import Served

# How a warning about a fault of an earlier release begins.
OLD_RELEASE = "An earlier lmact"
# The faults of earlier releases, by the trace that each leaves.
_OLD_FAULTS = {
    "thinking": "took the model's thinking for its answer",
    "failure": "scored an empty reply that may have been a failure of the provider",
    "blocked": "played a random move for a request that the provider blocked",
    "truncation": "went on although the count of input tokens stopped growing, as it does when a "
    "server cuts prompts short",
}
# The first version of the journal whose releases failed a blocked or cut request's episode.
_WITHOUT_OLD_FAULTS = 3
_STEPS_OF_SURE_GROWTH = 4
# Before there were methods, a lone language model always learned in context.
_FIRST_METHOD = {"_target_": "lmact.policies.in_context.InContext", "preset": "in_context"}


def without_secrets(document: dict[str, Any]) -> dict[str, Any]:
    """Earlier releases stored some of an address's secrets, in configs and in messages."""
    safe: dict[str, Any] = redact_tree(document)
    return safe


def upgraded_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """With the settings that had no key yet when it was stored."""
    return {
        **config,
        "method": dict(config.get("method") or _FIRST_METHOD),
        "prompt": {"reading": "strict", **config["prompt"]},
    }


def upgraded_summary(stored: dict[str, Any]) -> dict[str, Any]:
    summary = stored | without_secrets({key: stored[key] for key in ("reason", "warnings")})
    is_lone_model = "id" in stored["identity"]["model"]
    summary.setdefault("method", _FIRST_METHOD["preset"] if is_lone_model else None)
    summary.setdefault("causes", _causes_from_words(stored))
    return summary


def _causes_from_words(summary: Mapping[str, Any]) -> list[str]:
    """Earlier releases stored only the words of a reason."""
    signs = {
        "failed_episodes": "could not go on",
        "total_budget_usd": "^total_budget_usd=",
        "budget_usd": "^budget_usd=",
        "running_or_killed": "^still running",
        "stopped": "interrupted|terminated|ran out of time|SLURM|its launcher",
    }
    if summary["status"] != "incomplete":
        return []
    found = (cause for cause, sign in signs.items() if re.search(sign, summary["reason"] or ""))
    return [next(found, "error")]


def with_exact_baselines(summary: Summary) -> Summary:
    """Earlier releases stored a measured random mean where the exact one is known."""
    identity = summary["identity"]
    # A noisy pool is scored on the scale of the shipped one.
    pool = None if "noise" in identity.get("demos", {}) else identity["pool"]
    exact = exact_random_mean(identity["task"], pool)
    if exact is None or not summary["baselines"]:
        return summary
    return {**summary, "baselines": {**summary["baselines"], "random": exact}}


def servers_in(settings: Mapping[str, Any], summary: Summary) -> dict[str, list["Served"]]:
    """For a run without provenance.json: what served each role, by its flattened config and its
    model's versions."""
    # Imported late, since reading results must not load the models.
    from lmact.models.base import Served

    found = {}
    for role, versions in summary.get("model_versions", {}).items():
        commits = {each[:40] for each in versions if re.match(r"[0-9a-f]{40}[+/]", each)}
        if commits:
            found[role] = [
                Served(address="the Hugging Face Hub", weights={"commit": each})
                for each in sorted(commits)
            ]
    for key, value in settings.items():
        if key.endswith(".api_base"):
            role, url = key.split(".")[-2], urlsplit(str(value))
            address = f"{url.scheme}://{url.netloc.rpartition('@')[2]}" if value else ""
            found["agent" if role == "model" else role] = [Served(address=address)]
    return found


def foreign_without_name(header: Header, description: Mapping[str, Any]) -> str | None:
    """What shows that a journal of version 1, which does not name its run, is another run's."""
    if header.seed != derive_seed(
        description["identity"].get("seed", 0), header.episode, "episode"
    ):
        return "it was played with another seed"
    if len(header.demonstrations) != description["shots"]:
        return f"it was played with {len(header.demonstrations)} shots"
    return None


def count_repaired(journal: Journal, header: Header) -> int | None:
    """The steps that only the lenient reading could read. None if the journal does not tell."""
    if header.format_version >= 3:
        return sum(bool(move.repaired) for move in journal.moves)
    # A reply that is the action alone needed no repair.
    bare = {(call.step, call.reply.strip()) for call in journal.calls}
    legal = (move for move in journal.moves if not move.illegal)
    return 0 if all((move.step, move.proposed) in bare for move in legal) else None


def traces_of_old_faults(journal: Journal, header: Header) -> set[str]:
    if header.format_version >= _WITHOUT_OLD_FAULTS:
        return set()
    faults = set()
    replay, first_version = header.start is None, header.format_version == 1
    misplayed = {m.step for m in journal.moves if m.illegal or (replay and not m.reward)}
    for call in journal.calls:
        own_words = call.reply.strip() and call.refusal_category in (None, "refusal")
        if call.finish == "refusal" and not own_words:
            faults.add("blocked")
        if first_version and call.step in misplayed and read_answer(call.reply) != call.reply:
            faults.add("thinking")
        if first_version and call.finish == "stop" and not (call.reply or call.usage.get("output")):
            faults.add("failure")
    tokens = {call.step: call.usage["input"] for call in journal.calls if call.usage.get("input")}
    for trial in journal.trials():
        read = [tokens[move.step] for move in trial if move.step in tokens]
        if any(late <= early for early, late in pairwise(read)):
            faults.add("stall")
        spans = zip(read, read[_STEPS_OF_SURE_GROWTH:], strict=False)
        level = any(len(list(same)) > 2 for _, same in groupby(read))
        if level or (first_version and any(late <= early for early, late in spans)):
            faults.add("truncation")
    return faults


def old_faults_that_apply(traces: Collection[str], identity: Mapping[str, Any]) -> set[str]:
    """An episode's faults. A count of tokens that stalls is one only where prompts must grow."""
    faults = {*traces} - {"stall", "truncation"}
    # A lone model, unlike a policy of several, is by default shown the whole episode at each step.
    if "id" in identity["model"] and "method" not in identity:
        # A list of legal actions may shrink by more than the episode grows.
        may_shrink = identity.get("prompt", {}).get("legal_actions")
        if "truncation" in traces or ("stall" in traces and not may_shrink):
            faults.add("truncation")
    return faults


def warnings_of_old_faults(episodes: Counter[str]) -> list[str]:
    return [
        f"{OLD_RELEASE} {_OLD_FAULTS[fault]}, in {count:,} of these episodes, so the score may be "
        "too low, and gets no rank or verdict. To play the run again, add a new tag to its "
        "command, such as tag=again."
        for fault, count in sorted(episodes.items())
    ]

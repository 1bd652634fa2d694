"""Finds the stored run that tells most about what another will take."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import yaml

from lmact.errors import LmactError
from lmact.results.folder import RunFolder, find_runs
from lmact.results.labels import flatten
from lmact.results.metrics import EpisodeMetrics, measure_episode
from lmact.results.schema import RunDescription, Summary

# A run with this many episodes is preferred to a closer one with fewer.
ENOUGH_EPISODES = 5
_MOST_READ = 50
# These decide how long replies are, so they must be the same.
_REPLIES = ("model.", "method.", "replay", "prompt.chain_of_thought")
_HARMLESS = ("max_tokens", "temperature")
# These are no part of a run's identity, but change its waits and its cache hits.
_SERVICE = ("service_tier", "caching")


@dataclass(frozen=True, kw_only=True)
class Pilot:
    shots: int
    # Its first episodes, without a gap: those past a gap would favour short ones.
    episodes: list[EpisodeMetrics]
    # The mean wait for a reply.
    seconds_per_call: float
    # Whether it differs in shots at most; has the same step limit; was served in the same way.
    same_series: bool
    same_length: bool
    same_service: bool
    # Whether the provider counted all its tokens.
    has_usage: bool


def find_pilot(folder: RunFolder, run: RunDescription, config: Mapping[str, Any]) -> Pilot | None:
    """The run itself, or else the closest of the same model and task. Damaged ones are ignored."""
    candidates = []
    for other in find_runs(folder.path.parent):
        with suppress(LmactError, OSError):
            stored = other.read_summary()
            if stored and stored["scores"] and reply_settings(stored) == reply_settings(run):
                candidates.append((_closeness(stored, run), other, stored))
    for _, other, stored in sorted(candidates, key=lambda each: each[0], reverse=True):
        with suppress(LmactError, OSError, ValueError, TypeError, KeyError, yaml.YAMLError):
            if pilot := _read(other, stored, run, config):
                return pilot
    return None


def reply_settings(run: RunDescription) -> dict[str, Any]:
    settings = flatten(run["identity"]).items()
    return {k: v for k, v in settings if k.startswith(_REPLIES) and not k.endswith(_HARMLESS)}


def _closeness(stored: Summary, run: RunDescription) -> tuple[float, ...]:
    own, other = flatten(run["identity"]), flatten(stored["identity"])
    differences = sum(own.get(key) != other.get(key) for key in {*own, *other} - {"shots"})
    apart = abs(math.log((stored["shots"] + 1) / (run["shots"] + 1)))
    episodes = stored["episodes_completed"]
    return min(episodes, ENOUGH_EPISODES), -differences, -apart, episodes


def _read(
    folder: RunFolder, stored: Summary, run: RunDescription, config: Mapping[str, Any]
) -> Pilot | None:
    episodes: list[EpisodeMetrics] = []
    seconds, has_usage = 0.0, True
    while len(episodes) < _MOST_READ and (journal := folder.journal(len(episodes))).finished:
        episodes.append(measure_episode(journal))
        seconds += math.fsum(call.seconds for call in journal.calls)
        has_usage &= not any(call.estimated for call in journal.calls)
    if not episodes:
        return None
    own, other = flatten(config["model"]), flatten(folder.read_config()["model"])
    return Pilot(
        shots=stored["shots"],
        episodes=episodes,
        seconds_per_call=seconds / (sum(each.spending.calls for each in episodes) or 1),
        same_series=stored["series"] == run["series"],
        same_length=all(
            stored["identity"].get(key) == run["identity"].get(key)
            for key in ("max_steps", "trials")
        ),
        same_service=_service(own) == _service(other),
        has_usage=has_usage,
    )


def _service(model: Mapping[str, Any]) -> dict[str, Any]:
    """`caching=auto` begins as `true` does, and differs from it on Gemini alone."""
    given = ((key, value) for key, value in model.items() if key.endswith(_SERVICE))
    return {key: True if value == "auto" else value for key, value in given if value is not None}

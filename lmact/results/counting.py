"""Which episodes of a run are in its mean, and which failed and could have had any score."""

from collections.abc import Collection, Mapping
from itertools import count, takewhile
from typing import Any

from lmact.results.reasons import Cause


def failed_episodes(
    finished: Collection[int], begun: Collection[int], causes: Collection[Cause]
) -> set[int]:
    """`begun` holds the unfinished episodes that have a journal."""
    if "failed_episodes" in causes:
        return {*range(max([*finished, *begun], default=-1) + 1)} - {*finished}
    if "error" not in causes:
        return set()
    # An error stopped the whole run, and the way the episode went may have caused it.
    return {next(number for number in count() if number not in finished)} & {*begun}


def counted_episodes(summary: Mapping[str, Any]) -> list[int]:
    """The finished ones up to the first that was only stopped. Later ones favour short episodes."""
    failed = {*summary.get("failed_episodes", ())}
    ended = failed | {*summary["episode_numbers"]}
    return [number for number in takewhile(ended.__contains__, count()) if number not in failed]

"""Which episodes of a run are in its mean, and which failed and could have had any score."""

import re
from collections.abc import Collection, Mapping
from itertools import count, takewhile
from typing import Any

# The reason that a run gives when some episodes failed and the others went on.
_EPISODES_FAILED = "could not go on"
# Reasons for a stop that have nothing to do with how an episode was going.
_STOPPED_FROM_OUTSIDE = re.compile(
    "still running|interrupted|terminated|budget_usd|ran out of time|SLURM|its launcher"
)


def failed_episodes(
    finished: Collection[int], begun: Collection[int], reason: str | None
) -> set[int]:
    """`begun` holds the unfinished episodes that have a journal."""
    if not reason:
        return set()
    if _EPISODES_FAILED in reason:
        return {*range(max([*finished, *begun], default=-1) + 1)} - {*finished}
    if _STOPPED_FROM_OUTSIDE.search(reason):
        return set()
    # An error stopped the whole run, and the way the episode went may have caused it.
    return {next(number for number in count() if number not in finished)} & {*begun}


def counted_episodes(summary: Mapping[str, Any]) -> list[int]:
    """The finished ones up to the first that was only stopped. Later ones favour short episodes."""
    failed = {*summary.get("failed_episodes", ())}
    ended = failed | {*summary["episode_numbers"]}
    return [number for number in takewhile(ended.__contains__, count()) if number not in failed]

"""Tells the warnings that put a score in doubt from those about the bill or the scale."""

import re
import textwrap
from collections.abc import Mapping
from typing import Any

_NO_SCALE = "so there is no normalised score"
# A summary stores only a warning's words. One that is not known here counts as a doubt.
_NO_DOUBT = re.compile(
    r"^The bill\b|\bcost_usd\b|\bbudget_usd\b|cost more than planned|provider's cache|" + _NO_SCALE
)
# These quote a reply, which may hold any words.
_ABOUT_REPLIES = ("Most replies", "Most notes")


def doubts(summary: Mapping[str, Any]) -> list[str]:
    return [
        each
        for each in summary["warnings"]
        if each.startswith(_ABOUT_REPLIES) or not _NO_DOUBT.search(each)
    ]


def other_warnings(summary: Mapping[str, Any]) -> list[str]:
    return [each for each in summary["warnings"] if each not in doubts(summary)]


def in_short(warning: str) -> str:
    """Its first clause, for a tag."""
    return textwrap.shorten(re.split(r"[,:(]|\. ", warning)[0], 48, placeholder=" ...")


def why_not_normalised(summary: Mapping[str, Any]) -> str:
    if summary["replay"]:
        return "a replay's score is the share of actions that match"
    if "max_steps" in summary["identity"]:
        return "max_steps changes what random play and the expert score"
    if summary["baselines"]:
        return "the demonstrations score no more than random play"
    stated = (
        each.partition(f", {_NO_SCALE}")[0] for each in summary["warnings"] if _NO_SCALE in each
    )
    return next(stated, "the scores of random play and of the expert are not known")

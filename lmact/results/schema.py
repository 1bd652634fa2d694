"""The content of summary.json. docs/results.md explains each key."""

from typing import Any, Literal, NotRequired

from pydantic import ConfigDict, NonNegativeInt, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from lmact.results.reasons import Cause
from lmact.results.training import Training

_STRICT = ConfigDict(strict=True, protected_namespaces=())


class RunDescription(TypedDict):
    """What was run."""

    task: str
    model: str
    # None for a baseline, or any other policy that `model=` names.
    method: NotRequired[str | None]
    modality: str
    shots: NonNegativeInt
    trials: NotRequired[int]
    # Whether all its episodes share one draw of demonstrations.
    one_draw: NotRequired[bool]
    # What `label=` said.
    given_label: NotRequired[str | None]
    prompt: str
    replay: bool
    variant: dict[str, Any]
    series: str
    identity: dict[str, Any]
    run: NotRequired[str]
    lmact_version: NotRequired[str]
    # With a `precision`, the most that are played.
    episodes: int
    precision: NotRequired[float | None]
    baselines: dict[str, float] | None
    score_range: list[float] | None
    success_score: float | None


@with_config(_STRICT)
class Summary(RunDescription):
    """What was run, and what came of it."""

    format_version: int
    status: Literal["complete", "incomplete", "skipped"]
    reason: str | None
    causes: NotRequired[list[Cause]]
    warnings: list[str]
    episodes_completed: int
    episode_numbers: list[int]
    scores: list[float]
    # How many of those are in the means, and the episodes that could not be played to their end.
    episodes_counted: NotRequired[int]
    failed_episodes: NotRequired[list[int]]
    # Why the run gets no rank and no verdict, although it has a score.
    flaw: NotRequired[str | None]
    # The mean at each trial, and with several trials each episode's scores in them.
    trial_scores: NotRequired[list[float]]
    episode_trial_scores: NotRequired[list[list[float]]]
    score_mean: float | None
    score_sem: float | None
    score_ci95: list[float] | None
    score_normalized: float | None
    success_rate: float | None
    steps: int
    illegal_action_rate: float | None
    illegal_action_rate_strict: NotRequired[float | None]
    illegal_action_rates: dict[str, float | None]
    illegal_replies: NotRequired[int]
    illegal_replies_readable: NotRequired[int | None]
    repeat_action_fraction: float | None
    run_length_histogram: dict[str, float]
    counts: dict[str, int]
    replay_accuracy: float | None
    replay_accuracy_by_step: list[float] | None
    diagnosis: dict[str, float]
    calls: int
    tokens: dict[str, int]
    cost_usd: float | None
    model_versions: NotRequired[dict[str, list[str]]]
    # Only for a run that was played with an adapter.
    training: NotRequired[Training]
    # These are added when it is read.
    folder: NotRequired[str]
    label: NotRequired[str]
    series_label: NotRequired[str]


_ADAPTER = TypeAdapter(Summary)
_OPTIONAL_IN_AN_IDENTITY: dict[str, Any] = {"prompt": {}, "demos": {}, "seed": 0}
_IDENTITY = {"task": {}, "model": {}, "pool": "", "wording": "", **_OPTIONAL_IN_AN_IDENTITY}


def damage_in(summary: Any) -> str | None:
    """What is wrong with a stored summary, or None."""
    try:
        _ADAPTER.validate_python(summary)
    except ValidationError as error:
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    scores, identity = summary["scores"], _OPTIONAL_IN_AN_IDENTITY | summary["identity"]
    if any(type(identity.get(key)) is not type(like) for key, like in _IDENTITY.items()):
        return "its identity is not whole"
    if summary["baselines"] is not None and {"random", "expert"} - summary["baselines"].keys():
        return "it lacks a baseline"
    if not len(scores) == len(summary["episode_numbers"]) == summary["episodes_completed"]:
        return "its scores and episodes differ in number"
    scored = scores and summary["score_mean"] is not None and len(summary["score_ci95"] or ()) == 2
    if summary["status"] == "complete" and not scored:
        return "it lacks its scores, their mean or their interval"
    if not all(length.isdecimal() for length in summary["run_length_histogram"]):
        return "a run length is not a number"
    return None

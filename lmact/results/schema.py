"""The content of summary.json."""

from typing import Any, Literal, NotRequired

from pydantic import ConfigDict, NonNegativeInt, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from lmact.results.reasons import Cause
from lmact.results.training import Training

_STRICT = ConfigDict(strict=True, protected_namespaces=())


class RunDescription(TypedDict):
    """What was run."""

    # The task's name.
    task: str
    # The model's name, which is usually that of its preset.
    model: str
    # None for a baseline, or any other policy that `model=` names.
    method: NotRequired[str | None]
    # The form in which observations were shown.
    modality: str
    # The number of demonstrations that each episode was given.
    shots: NonNegativeInt
    # The number of attempts in each episode.
    trials: NotRequired[int]
    # Whether all its episodes share one draw of demonstrations.
    one_draw: NotRequired[bool]
    # What `label=` said.
    given_label: NotRequired[str | None]
    # `plain`, `cot`, `legal` or `cot_legal`.
    prompt: str
    # Whether it is the replay control.
    replay: bool
    # Its other departures from the presets, such as `{"model.decoding": "legal"}`.
    variant: dict[str, Any]
    # A hash of the identity without `shots`. Runs with one `series` form a curve.
    series: str
    # All the settings that can change a result.
    identity: dict[str, Any]
    # The hash of the identity, which ends the folder's name.
    run: NotRequired[str]
    # The version of lmact that played it.
    lmact_version: NotRequired[str]
    # How many were asked for. With a `precision`, it is the most that are played.
    episodes: int
    # What `precision=` said.
    precision: NotRequired[float | None]
    # The mean score of `random` play, and that of the `expert`'s pool.
    baselines: dict[str, float] | None
    # The task's lowest and highest score, if it has them.
    score_range: list[float] | None
    # The score from which an episode is a success, if the task has one.
    success_score: float | None


@with_config(_STRICT)
class Summary(RunDescription):
    """What was run, and what came of it."""

    # The version of this format.
    format_version: int
    # A run is skipped if its settings cannot be played.
    status: Literal["complete", "incomplete", "skipped"]
    # Why it is incomplete or skipped, in words.
    reason: str | None
    # Why it is incomplete, for code to act on: `running_or_killed`, `stopped` (from outside),
    # `budget_usd`, `total_budget_usd`, `failed_episodes` (the others went on) or `error`.
    causes: NotRequired[list[Cause]]
    # What the run warned of.
    warnings: list[str]
    # How many episodes are finished.
    episodes_completed: int
    # The numbers of the finished episodes.
    episode_numbers: list[int]
    # Each finished episode's summed reward in its last trial, in order.
    scores: list[float]
    # How many of the finished episodes are in the means and rates below.
    episodes_counted: NotRequired[int]
    # The numbers of the episodes that could not go on, or whose reward was no finite number.
    failed_episodes: NotRequired[list[int]]
    # Why the run gets no rank and no verdict, although it has a score.
    flaw: NotRequired[str | None]
    # The mean score at each trial.
    trial_scores: NotRequired[list[float]]
    # With several trials, each episode's scores in them.
    episode_trial_scores: NotRequired[list[list[float]]]
    # The mean score of the counted episodes, or None if there are none.
    score_mean: float | None
    # The standard error of that mean.
    score_sem: float | None
    # The mean's 95% interval. Unlike the mean and its error, it allows for failed episodes.
    score_ci95: list[float] | None
    # 0 is random play and 1 the pool's mean. None with another `max_steps`, in a replay, and with
    # the authors' archive.
    score_normalized: float | None
    # The share of episodes that are successes.
    success_rate: float | None
    # The number of steps in the finished episodes.
    steps: int
    # Each episode's share of illegal replies, averaged over the episodes.
    illegal_action_rate: float | None
    # The same under the paper's strict reading, on the steps as they were played. None where the
    # journals do not tell.
    illegal_action_rate_strict: NotRequired[float | None]
    # The rate by kind: `cut_off` (it hit the output limit), `empty`, `malformed`, and `illegal`
    # (well formed, but not legal there).
    illegal_action_rates: dict[str, float | None]
    # The number of illegal replies.
    illegal_replies: NotRequired[int]
    # How many of those the lenient reading would have read.
    illegal_replies_readable: NotRequired[int | None]
    # The share of steps after the first that repeat the executed action, averaged over the episodes
    # of two or more steps.
    repeat_action_fraction: float | None
    # The share of all actions that fall in unbroken repetitions of each length.
    run_length_histogram: dict[str, float]
    # Events by name, such as `refused_replies`.
    counts: dict[str, int]
    # In a replay, the share of replies that match the demonstration.
    replay_accuracy: float | None
    # The same at each step.
    replay_accuracy_by_step: list[float] | None
    # The mean of each measure of single steps.
    diagnosis: dict[str, float]
    # The number of stored calls, of unfinished episodes too. A shared one counts once.
    calls: int
    # Those of all calls. `input` includes `cached` and `cache_write`, and `output` includes hidden
    # reasoning.
    tokens: dict[str, int]
    # What the run has cost, or None if a price is unknown.
    cost_usd: float | None
    # The versions that the provider reported, by role.
    model_versions: NotRequired[dict[str, list[str]]]
    # What training took. Only a run that was played with an adapter has it.
    training: NotRequired[Training]
    # Where the run is stored. It is added when the summary is read.
    folder: NotRequired[str]
    # A name that tells the run from the others, which `load_results` adds.
    label: NotRequired[str]
    # The label without the shots.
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

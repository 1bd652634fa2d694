"""What did training change, and did it carry over to a task that was not trained on?"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from lmact.reporting.chart_parts import basis_of, figure_name, references, score_point
from lmact.reporting.charts import Chart, Curve
from lmact.reporting.finding import Claims, Finding, Question, setting_name
from lmact.reporting.formats import number
from lmact.reporting.pooling import Pooled, TaskVariant
from lmact.reporting.runs import ADAPTER, grouped
from lmact.results.paired import difference, shared_means
from lmact.results.training import seen_in_words

_CARRYING_OVER = Claims(
    "carries its training over to this task",
    "is harmed on this task by its training on another",
    "shows no clear sign of carrying its training over to this task",
    "gets no verdict on carrying its training over to this task",
)
_SHUFFLED = "demos.shuffle_actions"
# The controls that leave nothing to learn from.
_EMPTYING = {
    _SHUFFLED: "shuffled actions",
    "prompt.past_trials": "no past trials",
    "prompt.shuffle_rewards": "shuffled rewards",
}


def against_base(task: TaskVariant) -> Iterator[tuple[Pooled, Pooled]]:
    """A model with an adapter against the same setting without it."""
    alike = grouped(
        task.settings, lambda e: (e.first.copy, e.first.settings_without(ADAPTER, "seed"))
    )
    for settings in alike.values():
        adapted = [e for e in settings if e.first.has_adapter]
        yield from ((each, base) for each in adapted for base in settings if base not in adapted)


def _find(question: str, task: TaskVariant) -> Iterator[Finding]:
    for own, base in against_base(task):
        seen = [each for run in own.runs if (each := run.seen)]
        is_new = bool(seen) and not seen[0]["task"]
        if is_new == (question == "carry_over") and (effect := difference(own.sample, base.sample)):
            after, before = map(number, shared_means(own.sample, base.sample))
            remarks = [f"from {before} to {after}", f"In training: {seen_in_words(seen)}"]
            if controls := _controls(task, own):
                scores = (f"{number(e.sample.mean)} with {words}" for words, e in controls.items())
                remarks.append(f"It scores {', '.join(scores)}")
            yield Finding(
                question=question,
                name=setting_name(own),
                claims=_CARRYING_OVER if is_new else Claims.of_gain("its training"),
                effect=effect,
                unit="against the base model",
                remark=". ".join(remarks),
                settings=[own, base],
                figure=figure_name(task, own["modality"], question),
                is_pair=True,
                shots=own["shots"],
            )


def _controls(task: TaskVariant, own: Pooled) -> dict[str, Pooled]:
    """The same player with nothing to learn from, by what was taken away."""
    found = {}
    for other in (e for e in task.settings if e.first.player == own.first.player and e is not own):
        if not other["shots"] and other.first.trials == 1:
            if _is_like(other, own, "shots", "trials"):
                found["no shots or trials"] = other
            continue
        for key in _EMPTYING.keys() & (other.first.controls.keys() - own.first.controls.keys()):
            # With several trials, shuffled actions would leave the rewards to learn from.
            if _is_like(other, own, key, *(["trials"] if key == _SHUFFLED else [])):
                found[_EMPTYING[key]] = other
    return found


def _is_like(one: Pooled, other: Pooled, *but: str) -> bool:
    return len({each.first.settings_without("seed", "wording", *but) for each in (one, other)}) == 1


def _draw(
    task: TaskVariant, found: Sequence[Finding], colours: Mapping[str, int]
) -> Iterator[Chart]:
    for name, own in grouped(found, lambda each: each.figure).items():
        rows: dict[Pooled, str] = {}
        for adapted, base in (each.settings for each in own):
            setting = f" ({adapted.setting})" if len(own) > 1 else ""
            rows |= {base: base.entrant + setting, adapted: adapted.entrant + setting}
            rows |= {e: f"... and {words}" for words, e in _controls(task, adapted).items()}
        yield Chart(
            name=name,
            kind="rows",
            title=f"{task.title}: before and after training",
            basis=f"{basis_of([*rows])}, with 95% intervals",
            caption="A model that learns from its context loses its gain under the controls.",
            x_label="Score",
            lines=[
                Curve(label, colours[each.entrant], 0, [score_point(0, each.score, each)])
                for each, label in rows.items()
            ],
            references=references(task),
        )


QUESTIONS = (
    Question("What did training change?", partial(_find, "training"), _draw),
    Question("Did the training carry over?", partial(_find, "carry_over"), _draw),
)

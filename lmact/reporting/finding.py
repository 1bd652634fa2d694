"""A finding: one test, and the sentence that tells its result."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from lmact.reporting.charts import Chart
from lmact.reporting.formats import counted, counted_between, signed
from lmact.reporting.pooling import Pooled, TaskVariant
from lmact.results.paired import Effect


class Claims(NamedTuple):
    """What the sentence says after its subject, for each verdict and where there is no test."""

    better: str
    worse: str
    unclear: str
    untested: str

    @classmethod
    def of_trend(cls, cause: str) -> "Claims":
        return cls(
            f"improves {cause}",
            f"gets worse {cause}",
            f"shows no clear trend {cause}",
            f"gets no verdict on its trend {cause}",
        )

    @classmethod
    def of_gain(cls, cause: str) -> "Claims":
        verbs = ("gains from", "is harmed by", "shows no clear gain from", "gets no verdict on")
        return cls(*(f"{verb} {cause}" for verb in verbs))


@dataclass(frozen=True, kw_only=True)
class Finding:
    """Reads "NAME CLAIM: ESTIMATE UNIT (LOW to HIGH), REMARK.", and is a row of findings.csv."""

    question: str
    name: str
    claims: Claims
    effect: Effect
    unit: str
    # With a capital letter, it is a sentence of its own.
    remark: str = ""
    # What it rests on. The first is the subject, and their doubts are shown beside the sentence.
    settings: Sequence[Pooled]
    # The name of the chart that the sentence links to.
    figure: str
    # Whether the estimate is a share, which is written as a percentage.
    share: bool = False
    # Whether the estimate measures a harm, such as a share of a drop, so that more is `worse`.
    is_harm: bool = False
    # Whether it tests the paired difference of its two settings, on all the episodes that they
    # share. A table's row for that pair then is the same test, and gets the same correction.
    is_pair: bool = False
    # Of how many tests the data picked this one.
    choices: int = 1
    # Where it holds at one number of shots.
    shots: int | None = None
    # Where it is about several pages.
    game: str | None = None

    def among(self, findings: int) -> "Finding":
        return replace(self, effect=self.effect.among(findings * self.choices))

    def follow_ups(self) -> list["Finding"]:
        """What is tested only once this one has its verdict, with a correction of its own."""
        return []

    @property
    def verdict(self) -> str:
        return (-self.effect if self.is_harm else self.effect).verdict

    @property
    def complete(self) -> bool:
        return all(each.complete for each in self.settings)

    @property
    def claim(self) -> str:
        return str(getattr(self.claims, "untested" if self.effect.untested else self.verdict))

    @property
    def numbers(self) -> tuple[str, str]:
        """The estimate, and its interval or why it has none."""
        mean, low, high = signed(self.effect, share=self.share)
        return mean, self.effect.untested or f"{low} to {high}"

    @property
    def evidence(self) -> str:
        mean, interval = self.numbers
        joint = ". " if self.remark[:1].isupper() else ", "
        return joint.join(filter(None, [f"{mean} {self.unit} ({interval})", self.remark]))

    @property
    def basis(self) -> str:
        effect = self.effect
        counts = [min(len(each.sample), effect.episodes) for each in self.settings]
        words = [counted_between(counts, "episode")]
        if failed := sum(len(each.sample.failed) for each in self.settings):
            words.append(f"{failed:,} failed")
        if effect.one_draw:
            words.append(f"{counted(effect.seeds, 'draw')} of demonstrations")
        elif effect.seeds > 1:
            words.append(f"{effect.seeds} seeds")
        return ", ".join(words if self.complete else [*words, "incomplete"])


@dataclass(frozen=True)
class Question:
    """A kind of finding."""

    # As a reader would ask it.
    heading: str
    # Gives the findings uncorrected.
    find: Callable[[TaskVariant], Iterable[Finding]]
    # Its own figures, from its corrected findings and the number of each entrant's colour.
    draw: Callable[[TaskVariant, Sequence[Finding], Mapping[str, int]], Iterable[Chart]] = (
        lambda task, found, colours: ()
    )


def curve_name(pooled: Pooled) -> str:
    """Its entrant and setting, without the shots."""
    return (
        f"{pooled.entrant} ({', '.join(filter(None, [pooled['modality'], pooled.first.detail]))})"
    )


def setting_name(pooled: Pooled) -> str:
    return f"{pooled.entrant} ({pooled.setting})"

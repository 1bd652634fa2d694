"""A run's episodes and steps, read from one journal at a time when they are asked for."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from lmact.core import Observation
from lmact.errors import LmactError, excerpt
from lmact.results.folder import RunFolder
from lmact.results.journal import Call, Header, IllegalKind, StoredObservation
from lmact.results.metrics import measure_episode, unusable_reward
from lmact.runs.display import as_laid_out, as_seen, table


@dataclass(frozen=True, kw_only=True, repr=False)
class PlayedStep:
    """What the agent saw in one step, what it answered, and what came of that."""

    # Counted from 0 through all trials.
    number: int
    # Counted from 1.
    trial: int
    # What was read from the reply.
    proposed: str
    # What was executed, which is a random legal action after an illegal reply.
    action: str
    # The kind of an illegal reply: `empty`, `cut_off`, `malformed` or `illegal`.
    illegal: IllegalKind | None
    reward: float
    # The journal's record of each request in this step.
    calls: tuple[Call, ...]
    # What the policy noted, such as the steps that it retrieved.
    notes: Mapping[str, Any]
    _seen: StoredObservation
    _folder: RunFolder

    @property
    def observation(self) -> Observation:
        """Text, or an `lmact.Image`."""
        return self._folder.load(self._seen)

    @property
    def reply(self) -> str | None:
        """The text of the step's last call. None if no model was asked."""
        return self.calls[-1].reply if self.calls else None

    def __repr__(self) -> str:
        illegal = f", in place of {excerpt(self.proposed, 30)!r}" if self.illegal else ""
        return (
            f"<Step {self.number}: {excerpt(self.action, 60)!r}{illegal}, reward {self.reward:g}>"
        )

    def _repr_html_(self) -> str:
        return _steps_as_html((self,))


@dataclass(frozen=True, repr=False)
class Episode:
    """One episode of a run, with all its trials."""

    _folder: RunFolder
    number: int

    @property
    def steps(self) -> tuple[PlayedStep, ...]:
        return self._content.steps

    @property
    def score(self) -> float | None:
        """The summed reward of its last trial. None if it is unfinished or has no score."""
        return self._content.score

    @property
    def demonstrations(self) -> list[str]:
        """The ids of the demonstrations that it was given, in order."""
        return list(self._content.header.demonstrations)

    @property
    def hidden_rule(self) -> str | None:
        return self._content.header.hidden_rule

    @property
    def _content(self) -> "_Content":
        path = self._folder.journal_path(self.number)
        if not path.exists():
            raise LmactError(f"The journal of episode {self.number}, {path}, is missing.")
        stat = path.stat()
        return _read(self._folder, self.number, (stat.st_size, stat.st_ctime_ns))

    def __repr__(self) -> str:
        return f"<Episode {self.number}>"

    def _repr_html_(self) -> str:
        facts = {
            "score": "none" if self.score is None else f"{self.score:g}",
            "steps": len(self.steps),
            "demonstrations": len(self.demonstrations),
            "hidden rule": self.hidden_rule,
        }
        told = ", ".join(f"{name}: {value}" for name, value in facts.items() if value is not None)
        return _steps_as_html(self.steps, f"Episode {self.number} ({told})")


class _Content(NamedTuple):
    header: Header
    steps: tuple[PlayedStep, ...]
    score: float | None


@lru_cache(maxsize=1)
def _read(folder: RunFolder, number: int, file_version: object) -> _Content:
    """Only the last is kept, so a loop over thousands of episodes needs the memory of one."""
    journal = folder.journal(number)
    if journal.header is None:
        raise LmactError(f"{folder.journal_path(number)} is empty.")
    seen = journal.observations()
    calls: dict[int, list[Call]] = {}
    for call in journal.calls:
        calls.setdefault(call.step, []).append(call)
    steps = tuple(
        PlayedStep(
            number=move.step,
            trial=trial,
            proposed=move.proposed,
            action=move.action,
            illegal=move.illegal,
            reward=move.reward,
            calls=tuple(calls.get(move.step, ())),
            notes=move.notes,
            _seen=seen[move.step],
            _folder=folder,
        )
        for trial, moves in enumerate(journal.trials(), 1)
        for move in moves
    )
    has_score = journal.finished and not unusable_reward(journal)
    return _Content(journal.header, steps, measure_episode(journal).score if has_score else None)


def _steps_as_html(steps: tuple[PlayedStep, ...], caption: str = "") -> str:
    has_trials = any(step.trial > 1 for step in steps)

    def row(step: PlayedStep) -> dict[str, object]:
        return {
            "step": step.number,
            "trial": step.trial if has_trials else None,
            "observation": as_seen(step.observation),
            "reply": None if step.reply is None else as_laid_out(step.reply),
            "action": step.action,
            "illegal": step.illegal,
            "reward": f"{step.reward:g}",
        }

    return table(steps, row, caption)

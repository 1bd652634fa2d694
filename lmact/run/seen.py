"""What an adapter has met in training, and whether a run meets any of it again."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from lmact.core import digest
from lmact.results.training import Met, Seen, read_met
from lmact.run.spec import RunSpec


@dataclass
class Meeting:
    """Gathers the hidden rules and the starts of one setting's episodes."""

    spec: RunSpec
    rules: set[str] = field(default_factory=set)
    starts: set[str] = field(default_factory=set)

    def add(self, episode: int) -> None:
        sampler = self.spec.sampler
        if (rule := sampler.hidden_rule(episode)) is not None:
            self.rules.add(rule)
        self.starts.update(sampler.start(episode, trial) for trial in range(self.spec.trials))

    def add_demonstrations(self, episode: int) -> None:
        pool = self.spec.sampler.episode_pool(episode)
        starts = map(pool.start, self.spec.sampler.draw(episode, self.spec.shots))
        self.starts.update(start for start in starts if start is not None)

    def met(self) -> Met:
        task = self.spec.task
        return Met(
            name=task.name,
            task=digest(task.identity()),
            rules=_digests(self.rules),
            starts=_digests(self.starts),
        )


def seen_in_training(spec: RunSpec, adapter: Path) -> Seen | None:
    """By the run's own episodes. None for an adapter that keeps no such record."""
    if (trained := read_met(adapter)) is None:
        return None
    meeting = Meeting(spec)
    for episode in range(spec.episodes):
        meeting.add(episode)
        if spec.replay:
            meeting.add_demonstrations(episode)
    own = meeting.met()
    # Other settings of a task, such as another size of grid, can share rules and starts with it.
    related = [each for each in trained if each["name"] == own["name"]]
    rules = any({*own["rules"]} & {*each["rules"]} for each in related)
    return Seen(
        task=any(each["task"] == own["task"] for each in trained),
        rules=rules if own["rules"] else None,
        starts=any({*own["starts"]} & {*each["starts"]} for each in related),
    )


def _digests(texts: Iterable[str]) -> list[str]:
    return sorted(digest(text)[:16] for text in texts)

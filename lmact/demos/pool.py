"""What every source of demonstrations gives."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from lmact.core import Demonstration, LegalActions
from lmact.tasks.base import Task


@dataclass(frozen=True)
class Baselines:
    """The scores that normalise to 0 and 1: measured random play, and the pool's mean."""

    random: float
    expert: float


class Pool(ABC):
    """The demonstrations of one task in one modality."""

    # A hash of the content, which is part of a run's identity.
    digest: str
    baselines: Baselines | None = None
    # What the user should know about these demonstrations; stored with each result.
    warnings: Sequence[str] = ()
    has_rewards: bool = True
    # True if it gives the same object each time, so that nobody else need keep them.
    keeps_demonstrations: bool = False
    # True if its starts may be the evaluation's. An episode is then shown no demonstration that
    # gives away anything of its own start.
    meets_evaluation: bool = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def id(self, index: int) -> str: ...

    @abstractmethod
    def length(self, index: int) -> int:
        """A demonstration's number of steps, without rendering it."""

    @abstractmethod
    def demonstration(self, index: int) -> Demonstration:
        """Renders or reads a demonstration. Raises `LmactError` if it is damaged."""

    def actions(self, index: int) -> Sequence[str]:
        """A demonstration's actions, which a pool may know without rendering it."""
        return [step.action for step in self.demonstration(index).steps]

    def legal_actions(self, index: int) -> Sequence[LegalActions] | None:
        """What was legal at each step of a demonstration. A recording cannot tell."""
        return None

    def start(self, index: int) -> str | None:
        """Where a demonstration begins, if that is one of the task's starts."""
        return None

    def evaluation_starts(self) -> Sequence[str] | None:
        """For a pool that brings its own starts, the start of each demonstration.

        An episode then begins at one of them and is shown no demonstration that begins there.
        """
        return None

    def under(self, hidden_rule: str | None, seed: int) -> "Pool":
        """The pool as the episode with this rule and seed sees it."""
        return self

    def adapt(self, task: Task) -> Task:
        """The task as it must be played beside these demonstrations."""
        return task


class EmptyPool(Pool):
    """For a task with no expert, which runs at zero shots."""

    digest = "none"

    def __len__(self) -> int:
        return 0

    def id(self, index: int) -> str:
        raise IndexError(index)

    def length(self, index: int) -> int:
        raise IndexError(index)

    def demonstration(self, index: int) -> Demonstration:
        raise IndexError(index)

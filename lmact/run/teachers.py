"""The teachers of `lmact train` and `lmact export demos`: a policy, or the run that one played."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from lmact.core import Prompt
from lmact.errors import ImpossibleSetting, LmactError
from lmact.policies.base import Actor, Briefing, Decision, Policy, Turn
from lmact.policies.baselines import Expert, Ideal, as_prompted, own_steps
from lmact.results.folder import RunFolder
from lmact.run.spec import RunSpec
from lmact.run.teaching import Teaching


@dataclass(frozen=True)
class StoredTeacher:
    """A run whose finished episodes are learned."""

    folder: RunFolder
    episodes: tuple[int, ...]

    @property
    def name(self) -> str:
        return "/".join(self.folder.path.parts[-2:])


class Label(NamedTuple):
    """A prompt, and what the teacher did there."""

    prompt: Prompt
    action: str
    # The chance that it gave to each action. Empty unless the teacher tells.
    chances: Mapping[str, float]


@dataclass(frozen=True)
class TaughtSetting:
    """One setting that is trained on, and who plays it."""

    spec: RunSpec
    teacher: Policy | StoredTeacher

    @property
    def demonstrates(self) -> bool:
        """Whether the actions in the demonstrations are the teacher's own too."""
        demos = self.spec.demos
        is_altered = demos.path or demos.noise or demos.shuffle_actions or demos.is_padded
        return isinstance(self.teacher, Expert) and not is_altered

    def episodes(self, most: int) -> Iterator[tuple[int, list[Label]]]:
        """The number and the labels of each episode. An illegal move teaches nothing."""
        if self.spec.prompt.chain_of_thought:
            raise ImpossibleSetting(
                "A teacher's actions hold no reasoning to train on. Leave out "
                "prompt.chain_of_thought."
            )
        if self.spec.replay:
            raise ImpossibleSetting("The replay control is no training data. Leave out replay.")
        if isinstance(self.teacher, StoredTeacher):
            for number in self.teacher.episodes[:most]:
                replayer = _Replayer(folder=self.teacher.folder, episode=number)
                yield number, _labels(Teaching(self.spec, replayer), number, [])
            return
        told: list[Mapping[str, float]] = []
        is_ideal = type(self.teacher) is Ideal
        teaching = Teaching(self.spec, _TellingIdeal(told=told) if is_ideal else self.teacher)
        for number in range(most):
            yield number, _labels(teaching, number, told)


def _labels(teaching: Teaching, number: int, told: list[Mapping[str, float]]) -> list[Label]:
    told.clear()
    steps = teaching.episode(number)
    # A method may play a step without asking its model.
    chances = told if len(told) == len(steps) else [{}] * len(steps)
    pairs = zip(steps, chances, strict=True)
    return [Label(step.prompt, step.action, each) for step, each in pairs if not step.illegal]


@dataclass(frozen=True, kw_only=True)
class _TellingIdeal(Ideal):
    """Notes the chances that it draws each action by."""

    told: list[Mapping[str, float]] = field(hash=False)

    def begin(self, briefing: Briefing) -> Actor:
        act, settings = super().begin(briefing), briefing.prompts.settings
        learner = briefing.task.ideal_learner(as_prompted(briefing.demonstrations, settings))
        assert learner

        async def tell(turn: Turn) -> Decision:
            own = own_steps(turn.past_trials, turn.history, settings)
            self.told.append(learner(own, turn.observation))
            return await act(turn)

        return tell


@dataclass(frozen=True, kw_only=True)
class _Replayer(Policy):
    """Proposes again what one journal holds."""

    folder: RunFolder
    episode: int

    def begin(self, briefing: Briefing) -> Actor:
        journal = self.folder.journal(self.episode)
        seen = journal.observations()
        moves = (move for trial in journal.trials() for move in trial)

        async def act(turn: Turn) -> Decision:
            move = next(moves, None)
            if move is None or self.folder.load(seen[move.step]) != turn.observation:
                raise LmactError(
                    f"Episode {self.episode} of {self.folder.path} no longer plays as it was "
                    "recorded, so its task or its engine has changed. Play the teacher again."
                )
            return Decision(action=move.proposed)

        return act

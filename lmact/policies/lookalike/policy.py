"""LookALike's settings, and which of them can be played."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le

from lmact.core import digest
from lmact.demos.recordings import Frame, read_transcript, read_video
from lmact.errors import ImpossibleSetting, LmactError
from lmact.identity import OPERATIONAL, identify
from lmact.models.base import Model
from lmact.policies.base import Actor, Briefing, Policy, check_model
from lmact.policies.lookalike import coach as coaching
from lmact.policies.lookalike.swarm import Swarm, player_role
from lmact.policies.lookalike.verdicts import MOST_PROPOSALS_BY_LIKELIHOOD
from lmact.policies.lookalike.wording import SLOTS, WITHOUT_COACH, check_wording
from lmact.prompts.builder import PromptSettings
from lmact.tasks.base import Task


@dataclass(frozen=True, kw_only=True)
class LookALike(Policy):
    """Small players propose actions, and a coach that studied the demonstrations judges them."""

    # The model that proposes actions, which is any preset of `model=`.
    player: Model
    # The model that studies the demonstrations and judges the proposals, which is any preset.
    coach: Model
    # How many players propose an action at each step.
    players: Annotated[int, Ge(1), Le(64)] = 4
    # A list gives each player's temperature, and `own` gives all of them the model's own. By
    # default they are spread evenly from the model's own, or from 0, up to 1.
    temperatures: tuple[Annotated[float, Ge(0)], ...] | Literal["own"] | None = None
    # If false, there is no coach, and the action that most players propose is played.
    coached: bool = True
    # How many of the latest steps the players see, or null for all.
    memory: Annotated[int, Ge(0)] | None = 8
    # A gif or mp4 of play for the coach to study.
    video: Path | None = None
    # How many evenly spaced frames of the video the coach sees.
    video_frames: Annotated[int, Ge(1), Le(3000)] = 32
    # A text file in UTF-8 for the coach to study.
    transcript: Path | None = None
    # The templates of the prompts. Only those in use count in a run's identity.
    wording: dict[str, str] = field(default_factory=dict, metadata=OPERATIONAL)

    uses_trials = False

    def __post_init__(self) -> None:
        check_wording(self.wording, self._templates)
        if isinstance(self.temperatures, tuple) and len(self.temperatures) < self.players:
            raise LmactError(
                f"model.temperatures has {len(self.temperatures)} values for {self.players} "
                "players. Give one for each, or lower model.players."
            )

    @property
    def player_temperatures(self) -> Sequence[float | None]:
        """None is a provider's own."""
        if self.temperatures == "own":
            return [self.player.temperature] * self.players
        if isinstance(self.temperatures, tuple):
            return self.temperatures[: self.players]
        lowest = self.player.temperature or 0.0
        gap = max(1 - lowest, 0) / max(self.players - 1, 1)
        return [round(lowest + number * gap, 3) for number in range(self.players)]

    def models(self) -> Mapping[str, Model]:
        models = {player_role(number): self.player for number in range(self.players)}
        return models | dict.fromkeys(coaching.ROLES if self.coached else (), self.coach)

    def identity(self) -> dict[str, Any]:
        counted = replace(self, temperatures=None)
        if not self.coached:
            counted = replace(counted, coach=self.player, video=None, transcript=None)
        identity = identify(counted)
        if not self.coached:
            del identity["coach"]
        if counted.video is None:
            identity.pop("video_frames", None)
        if list(self.player_temperatures) != list(counted.player_temperatures):
            identity["temperatures"] = list(self.player_temperatures)
        return {**identity, "wording": digest({key: self.wording[key] for key in self._templates})}

    def check(self) -> None:
        check_model("model.player", self.player)
        for temperature in dict.fromkeys(self.player_temperatures):
            try:
                replace(self.player, temperature=temperature).check()
            except LmactError:
                raise LmactError(
                    f"{self.player.id} does not take the temperature {temperature} with its other "
                    "settings. List others in model.temperatures, or let every player keep the "
                    "model's with model.temperatures=own."
                ) from None
        if self.coached:
            check_model("model.coach", self.coach)

    def check_setting(self, task: Task, modality: str, prompt: PromptSettings) -> None:
        if prompt.rules:
            raise ImpossibleSetting("model=lookalike always states the rules; drop prompt.rules")
        if not prompt.past_actions:
            raise ImpossibleSetting(
                "the memory of model=lookalike is of actions; in place of "
                "prompt.past_actions=false use model.memory=0"
            )
        if prompt.layout == "chat":
            raise ImpossibleSetting("model=lookalike has no turns to show; drop prompt.layout=chat")
        for model in self.models().values():
            if model.needs_transcript:
                raise ImpossibleSetting(
                    f"model=lookalike gives instructions, and {model.id} is a base model"
                )
        if prompt.rewards and self.memory == 0 and not self.coached:
            raise ImpossibleSetting("with no memory and no coach, no one would see prompt.rewards")
        if self.player.needs_choices and not task.lists_actions:
            raise ImpossibleSetting(
                f"task={task.name} has no list of legal actions for model.player.decoding=legal"
            )
        if self.coached:
            self._check_coaching(modality)
        elif modality == "image" and not self.player.sees_images():
            raise ImpossibleSetting(
                f"{self.player.id} does not take images and has no coach to describe them; use a "
                "text modality or a vision model as model.player"
            )

    def begin(self, briefing: Briefing) -> Actor:
        coach = None
        if self.coached:
            coach = coaching.Coach(
                briefing,
                self.wording,
                frames=self._frames,
                transcript=self._transcript,
                needs_choices=self.coach.needs_choices,
            )
        swarm = Swarm(
            briefing,
            self.wording,
            coach,
            temperatures=self.player_temperatures,
            memory=self.memory,
            needs_description=briefing.modality == "image" and not self.player.sees_images(),
            needs_choices=self.player.needs_choices,
        )
        return swarm.act

    def _check_coaching(self, modality: str) -> None:
        # A damaged file is found now, before anything is spent.
        frames, _ = self._frames, self._transcript
        if (frames or modality == "image") and not self.coach.sees_images():
            raise ImpossibleSetting(
                f"{self.coach.id} does not take images; use a vision model as model.coach"
            )
        if self.coach.needs_choices and self.players > MOST_PROPOSALS_BY_LIKELIHOOD:
            raise ImpossibleSetting(
                f"model.coach.decoding=legal judges at most {MOST_PROPOSALS_BY_LIKELIHOOD} players"
            )

    @property
    def _templates(self) -> Sequence[str]:
        return list(SLOTS) if self.coached else WITHOUT_COACH

    @cached_property
    def _frames(self) -> Sequence[Frame]:
        return read_video(self.video, self.video_frames) if self.video else ()

    @cached_property
    def _transcript(self) -> str | None:
        return read_transcript(self.transcript) if self.transcript else None

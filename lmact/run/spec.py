"""One run's settings, its identity, and the folder that follows from it."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from annotated_types import Ge, Gt, Le

from lmact.core import Demonstration, digest
from lmact.demos.caching import cached_demonstration
from lmact.demos.pool import EmptyPool, Pool
from lmact.demos.sampling import DemoSettings, EpisodeSampler
from lmact.errors import ImpossibleSetting, redact_tree
from lmact.identity import identify, released_default
from lmact.models.base import Model
from lmact.policies.base import Policy
from lmact.policies.baselines import Ideal
from lmact.policies.checks import checked_models
from lmact.policies.method import AGENT, DEFAULT_METHOD, Method, method_of
from lmact.prompts.builder import PromptBuilder, PromptSettings
from lmact.prompts.padding import Padder, Padding
from lmact.results.folder import RunFolder
from lmact.results.labels import flatten
from lmact.results.schema import RunDescription
from lmact.system import VERSION
from lmact.tasks.base import Task
from lmact.tasks.splits import Split, check_split
from lmact.tracking.sync import WandbSettings


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keys of conf/config.yaml beside the task, the model, the method and the prompt."""

    # The form in which observations are shown, by default the task's first. `txt` means `ascii`,
    # `png` and `rgb` mean `image`, and `all` sweeps over the task's own.
    modality: str | None = None
    # How many demonstrations the method is given. `max` is the largest power of two that fits the
    # prompt, or the whole pool for a method that does not show them all.
    shots: Annotated[int, Ge(0)] | Literal["max"] = 0
    # How many episodes the run plays.
    episodes: Annotated[int, Ge(1), Le(100_000)] = 100
    # The step limit of each episode, by default the task's. Demonstrations keep their length.
    max_steps: Annotated[int, Ge(1), Le(100_000)] | None = None
    # The seed chooses the starts, the opponents' random moves and the demonstrations.
    seed: Annotated[int, Ge(0)] = 0
    # Which episodes are played: the evaluation's (`test`), those for training (`train`), or those
    # with hidden rules that training never sees (`unseen`).
    split: Split = "test"
    # Whether to run the replay control, in which the model must copy the one episode that it sees.
    replay: bool = False
    # Any text. A new tag makes a fresh run of the same settings.
    tag: str | None = None
    # How many attempts in a row each episode has.
    trials: Annotated[int, Ge(1), Le(1000)] = 1
    # The name that tables and figures give to the model.
    label: str | None = None
    # The run ends once the 95% interval of its normalised score reaches no further than this to
    # either side.
    precision: Annotated[float, Gt(0), Le(1)] | None = None
    # Where the demonstrations come from, and the controls that change them.
    demos: DemoSettings = field(default_factory=DemoSettings)
    # The most episodes that one run plays at once.
    concurrency: Annotated[int, Ge(1), Le(1024)] = 16
    # What to do if a stored, paid run had other code, defaults or weights: stop, continue it, or
    # begin a new one.
    on_change: Literal["stop", "continue", "new"] = "stop"
    # Whether each step is judged after the run.
    diagnose: bool = True
    # The most dollars that one launch may spend, over all its jobs.
    budget_usd: Annotated[float, Ge(0)] | None = None
    # The most dollars that all launches in `output_dir` may spend together.
    total_budget_usd: Annotated[float, Ge(0)] | None = None
    # The folder that holds all results.
    output_dir: Path = Path("multirun_outputs")
    # How results are sent to Weights & Biases.
    wandb: WandbSettings = field(default_factory=WandbSettings)


class Continuation(NamedTuple):
    """A stored run that goes on although its code or defaults have changed."""

    identity: dict[str, Any]
    # The series that the command would otherwise have begun.
    series: str


@dataclass(frozen=True, kw_only=True)
class Source:
    """How a run was asked for."""

    # All its settings as nested data, without Hydra's own keys.
    config: dict[str, Any] = field(default_factory=dict)
    # Those that were set, as they would be typed. None is `~key`.
    overrides: dict[str, str | None] = field(default_factory=dict)
    # Those among them that Hydra composed, and the preset chosen in each config group.
    composed: dict[str, str | None] = field(default_factory=dict)
    choices: dict[str, Any] = field(default_factory=dict)
    # The `task.*`, `model.*` and `method.*` keys whose values are not those of their presets.
    changed: dict[str, Any] = field(default_factory=dict)
    # The command, or the call, that makes this run alone.
    command: str = ""

    def words(self) -> list[str]:
        return [f"~{k}" if text is None else f"{k}={text}" for k, text in self.overrides.items()]


@dataclass(frozen=True, kw_only=True)
class RunSpec(Options):
    """All of one run's settings, with the task's defaults filled in."""

    task: Task
    policy: Policy
    prompt: PromptSettings
    modality: str
    shots: int
    max_steps: int
    # `make_job` opens the pool, and settles `shots=max` and `prompt=best`.
    pool: Pool = field(default_factory=EmptyPool)
    most_shots: bool = False
    best_prompt: bool = False
    source: Source = field(default_factory=Source)
    # Those of `source.changed` that can change a result, for labels.
    changed: dict[str, Any] = field(default_factory=dict)
    # The keys that the user set, to whatever value.
    given: frozenset[str] = frozenset()
    continues: Continuation | None = None
    # The identity from before `Policy.prepare` replaced the policy.
    prepared_identity: dict[str, Any] | None = None

    def check(self) -> None:
        """Raises `ImpossibleSetting` for a combination that does not exist, sizes aside."""
        task, prompt = self.task, self.prompt
        task.resolve_modality(self.modality)
        check_split(task, self.split)
        if prompt.legal_actions and not task.shows_legal_actions:
            raise ImpossibleSetting(f"task={task.name} never lists its legal actions")
        if prompt.rules and task.rules is None:
            raise ImpossibleSetting(f"task={task.name} has no rules in words for prompt.rules")
        if prompt.rewards and self.shots and not self.pool.has_rewards:
            raise ImpossibleSetting("prompt.rewards needs rewards, and demos.path records none")
        if self.policy.reads_rewards and self.shots and not self.pool.has_rewards:
            raise ImpossibleSetting("this method needs rewards, and demos.path records none")
        if self.replay and (self.shots != 1 or prompt.name != "plain"):
            raise ImpossibleSetting("the replay control is defined for shots=1 and prompt=plain")
        if self.replay and self.trials > 1:
            raise ImpossibleSetting("the replay control has no trials")
        if self.trials > 1 and not self.policy.uses_trials:
            raise ImpossibleSetting(
                f"{self._policy_in_words()} learns nothing from its own attempts; leave out trials"
            )
        if isinstance(self.policy, Ideal) and self.demos.permute_actions:
            raise ImpossibleSetting("model=ideal knows the actions by their true names")
        checked_models(self.policy)
        self.policy.check_setting(task, self.modality, prompt)
        for model in self.policy.models().values():
            prompt.check_model(model)
            if not task.one_line_actions and model.needs_transcript:
                raise ImpossibleSetting(
                    f"{model.id} writes one line of a transcript, and task={task.name} needs more"
                )

    @property
    def method(self) -> Method | None:
        """None for a baseline, or any other policy that `model=` names."""
        return method_of(self.policy)

    @property
    def components(self) -> dict[str, Any]:
        """The objects whose fields are the keys under `task`, `model` and `method`."""
        if method := self.method:
            return {"task": self.task, "model": method.model, "method": method}
        return {"task": self.task, "model": self.policy}

    @cached_property
    def sampler(self) -> EpisodeSampler:
        demos = replace(self.demos, resample=False) if self.policy.one_draw else self.demos
        return EpisodeSampler(
            self.task, self.pool, demos, self.seed, self.replay, self.trials, self.split
        )

    @cached_property
    def effective_prompt(self) -> PromptSettings:
        """`prompt` with the rewards that trials or the task imply, and without idle settings."""
        rewards = self.prompt.rewards or self._implies_rewards
        return replace(
            self.prompt,
            reading=self.prompt.reading if self._reads_free_text else "strict",
            rewards=rewards,
            past_trials=self.prompt.past_trials or self.trials == 1,
            shuffle_rewards=self.prompt.shuffle_rewards and rewards,
        )

    @property
    def _reads_free_text(self) -> bool:
        return not all(model.needs_choices for model in self.policy.models().values())

    @property
    def _implies_rewards(self) -> bool:
        return self.trials > 1 or self.task.always_shows_rewards

    def prompt_builder(self) -> PromptBuilder:
        layout = self.task.modalities[self.modality]
        shown = self.task.modalities[self.demonstration_modality]
        return PromptBuilder(self.effective_prompt, layout, self.task.rules, self.trials, shown)

    @property
    def demonstration_modality(self) -> str:
        return self.task.resolve_modality(self.demos.modality or self.modality)

    def demonstration(self, episode: int, index: int) -> Demonstration:
        """The one at this position in the pool, under the episode's hidden rule if it has one."""
        return cached_demonstration(self.sampler.episode_pool(episode), self._look, index)

    def demonstrations(self, episode: int, shots: int | None = None) -> Sequence[Demonstration]:
        """What every policy is given in this episode: its draw, after the `demos.*` controls."""
        drawn = self.sampler.draw(episode, self.shots if shots is None else shots)
        pool = self.sampler.episode_pool(episode)
        played = [cached_demonstration(pool, self._look, index) for index in drawn]
        return self.sampler.as_shown(episode, played)

    def padding(self, episode: int, shown: Sequence[Demonstration]) -> Padding:
        """What the episode's prompts hold beside the demonstrations that are `shown`."""
        if not self.demos.is_padded:
            return {}
        longer = self.demonstrations(episode, self.demos.pad_to_shots)
        return self._padder.padding(episode, shown, longer)

    @property
    def padded_model(self) -> Model:
        return self.policy.models()[AGENT]

    @cached_property
    def _padder(self) -> Padder:
        count = self.padded_model.count_tokens
        return Padder(self.sampler, self.demonstration_modality, self.prompt_builder(), count)

    @cached_property
    def _look(self) -> str:
        return digest([self.task.identity(), self.demonstration_modality, repr(self.demos.task)])

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that can change a result, and nothing else. Defaults are left out."""
        if self.prepared_identity:
            return self.prepared_identity
        if self.continues:
            return self.continues.identity | {"shots": self.shots}
        layout = self.task.modalities.get(self.modality, "inline")
        # `demos.resample` changes nothing for a policy that takes one draw.
        demos = replace(self.demos, resample=True) if self.policy.one_draw else self.demos
        prompt = self.effective_prompt
        wording = prompt.wording_in_use(layout, self.trials)
        if shown := self.task.modalities.get(self.demos.modality or ""):
            wording |= prompt.wording_in_use(shown, self.trials)
        optional = {
            "method": self._method_identity(),
            "engine": self.task.engine_version(),
            "prompt": identify(replace(prompt, rewards=False) if self._implies_rewards else prompt),
            "demos": identify(demos),
            "max_steps": self.max_steps != self.task.max_steps and self.max_steps,
            "seed": self.seed,
            "split": self._has_own_episodes and self.split,
            "replay": self.replay,
            "tag": self.tag,
            "trials": self.trials > 1 and self.trials,
        }
        return {
            "task": self.task.identity(),
            "model": self.policy.identity(),
            "modality": self.modality,
            "shots": self.shots,
            "pool": self.pool.digest,
            "wording": digest(wording),
            **{key: value for key, value in optional.items() if value},
        }

    @property
    def _has_own_episodes(self) -> bool:
        """Whether the split differs from `test`, as `unseen` does not without hidden rules."""
        return self.split == "train" or (self.split == "unseen" and self.task.has_hidden_rule)

    @property
    def stored_identity(self) -> dict[str, Any]:
        """The identity as a summary holds it."""
        stored: dict[str, Any] = redact_tree(self.identity)
        return stored

    def continuing(self, identity: dict[str, Any], series: str) -> "RunSpec":
        return replace(self, continues=Continuation(identity, series))

    def _method_identity(self) -> dict[str, Any] | None:
        if (method := self.method) is None:
            return None
        if method.history is None and self.max_steps * self.trials == 1:
            # One step has no history, so the run is the same under any default.
            history = released_default(method.__dataclass_fields__["history"])
            method = replace(method, history=history)
        return method.own_identity()

    @property
    def run_hash(self) -> str:
        return digest(self.identity)[:12]

    @property
    def folder(self) -> RunFolder:
        words = [self.modality, f"{self.shots}shot", "replay" if self.replay else self.prompt.name]
        name = "-".join([*self._method_label().values(), *words, self.run_hash])
        names = (self.task.name, self.policy.name, name)
        return RunFolder(self.output_dir.joinpath(*(re.sub(r"[^\w.-]|^\.", "_", n) for n in names)))

    def description(self) -> RunDescription:
        """The part of the summary that says what was run."""
        identity = self.identity
        baselines = None if self.replay or "max_steps" in identity else self.pool.baselines
        score_range = (0.0, 1.0) if self.replay else self.task.score_range
        return {
            "task": self.task.name,
            "model": self.policy.name,
            "method": self.method.preset if self.method else None,
            "modality": self.modality,
            "shots": self.shots,
            "trials": self.trials,
            "one_draw": self.sampler.one_draw,
            "given_label": self.label,
            "prompt": self.prompt.name,
            "replay": self.replay,
            "variant": self._variant(),
            "series": digest({key: value for key, value in identity.items() if key != "shots"}),
            "identity": identity,
            "run": self.run_hash,
            "lmact_version": VERSION,
            "episodes": self.episodes,
            "precision": self.precision,
            "baselines": asdict(baselines) if baselines else None,
            "score_range": list(score_range) if score_range else None,
            "success_score": 1.0 if self.replay else self.task.success_score,
        }

    def _variant(self) -> dict[str, Any]:
        keys = ("prompt", "demos", "max_steps", "trials", "seed", "split", "replay", "tag")
        settings = flatten({key: self.identity[key] for key in keys if key in self.identity})
        for toggle in ("prompt.chain_of_thought", "prompt.legal_actions", "prompt.reading"):
            settings.pop(toggle, None)
        if self._reads_free_text and self.prompt.reading != PromptSettings.reading:
            settings["prompt.reading"] = self.prompt.reading
        prompt = {} if self.prompt.name == "plain" else {"prompt": self.prompt.name}
        path = {"demos.path": self.demos.path.name} if self.demos.path else {}
        if self.demos.min_score is not None:
            settings["demos.min_score"] = self.demos.min_score
        return {**self._method_label(), **self.changed, **prompt, **path, **settings}

    def _policy_in_words(self) -> str:
        return f"method={self.method.preset}" if self.method else f"model={self.policy.name}"

    def _method_label(self) -> dict[str, str]:
        preset = self.method and self.method.preset
        return {"method": preset} if preset and preset != DEFAULT_METHOD else {}

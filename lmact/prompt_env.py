"""A Gymnasium environment whose observations are an evaluation's prompts, and actions replies."""

from collections.abc import Coroutine, Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, SupportsIndex, cast

import gymnasium
import numpy as np

from lmact.config.grid import expand
from lmact.config.keywords import read_call
from lmact.config.presets import Presets
from lmact.core import Message, Reply, Request
from lmact.errors import ImpossibleSetting, LmactError
from lmact.launch.preparing import playable
from lmact.policies.base import Decision
from lmact.policies.checks import check_request
from lmact.policies.method import AGENT
from lmact.prompts.thinking import without_thinking
from lmact.run.rollout import Rollout, with_prepared_policy
from lmact.run.spec import RunSpec
from lmact.run.teaching import check_single_model
from lmact.tasks.base import Task
from lmact.tasks.env import AnyText

# Every chat model is shown the same messages, so any of them stands for all. It is never called.
_DEFAULTS = ("split=train", "model=gpt")
_TRAINING_EPISODES = 2**48


def make_prompt_env(
    task: str | Task | None = None,
    overrides: Sequence[str] = (),
    *,
    config_dir: str | Path | None = None,
    **settings: Any,
) -> "PromptEnv":
    """An environment for whole episodes, with their demonstrations, trials and hidden rules.

    Args:
        task: A preset's name or a `Task`.
        overrides: Settings as on the command line.
        config_dir: A folder with presets of your own.
        settings: Any config key, as `evaluate` takes it. `split` is `train` unless it is given.
    """
    words = overrides.split() if isinstance(overrides, str) else [*overrides]
    keywords = settings if task is None else {"task": task, **settings}
    spec, *others = expand(Presets(read_call([*_DEFAULTS, *words], keywords, config_dir)))
    if others:
        raise LmactError(f"These settings make {len(others) + 1} runs, and an environment has one.")
    with playable(spec) as settled:
        check_single_model(settled)
        if settled.method and settled.method.asks_at_once:
            raise ImpossibleSetting(
                "An environment takes one request at a time, and this method makes several at "
                "once, as with method.votes."
            )
        return PromptEnv(with_prepared_policy(settled))


class Messages(gymnasium.Space[list[Message]]):
    """Any list of OpenAI-style messages."""

    def contains(self, x: Any) -> bool:
        return isinstance(x, list) and all(
            isinstance(each, dict) and each.keys() >= {"role", "content"} for each in x
        )

    def sample(self, mask: Any = None, probability: Any = None) -> list[Message]:
        return [{"role": "user", "content": str(self.np_random.integers(1000))}]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Messages)


@dataclass(frozen=True)
class _Question:
    """Awaiting it pauses the method, until the environment's caller gives the reply."""

    request: Request

    def __await__(self) -> Generator["_Question", Reply, Reply]:
        return (yield self)


async def _ask(role: str, request: Request, *, shared: bool = False) -> Reply:
    check_request(role, request, (AGENT,))
    return await _Question(request)


class PromptEnv(gymnasium.Env[list[Message], str]):
    """Plays the episodes of one run. Each request of its method is one observation."""

    def __init__(self, run: RunSpec) -> None:
        self.observation_space, self.action_space = Messages(), AnyText()
        self.run, self._prompts = run, run.prompt_builder()
        self._rollout: Rollout | None = None
        self._deciding: Coroutine[Any, Any, Decision] | None = None
        self._replies: list[str] = []
        self._trial = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[list[Message], dict[str, Any]]:
        """Begins episode `options["episode"]` of the split, or one that `seed` draws."""
        super().reset(seed=seed)
        episode = self._episode(options or {})
        self._end()
        self._rollout = Rollout(self.run, episode, prompts=self._prompts)
        self._act, self._replies, self._trial = self._rollout.actor(_ask), [], 0
        messages, reward, _ = self._go_on(self._rollout, None)
        if not messages:
            raise ImpossibleSetting("The method played a whole episode without a request.")
        self._unpaid = reward
        return messages, self._info(self._rollout, illegal=False)

    def step(self, action: str) -> tuple[list[Message], float, bool, bool, dict[str, Any]]:
        """Answers the last prompt. After the episode's last step there are no messages."""
        if (rollout := self._rollout) is None or self._deciding is None:
            raise gymnasium.error.ResetNeeded("No episode is under way: call reset() first.")
        if not isinstance(action, str):
            raise LmactError(f"An action is the text of a reply, not {action!r:.60}.")
        self._replies.append(action)
        reply = without_thinking(Reply(text=str(action)), keep_thought=True)
        messages, reward, illegal = self._go_on(rollout, reply)
        reward, self._unpaid = reward + self._unpaid, 0.0
        return messages, reward, rollout.done, False, self._info(rollout, illegal=illegal)

    def close(self) -> None:
        self._end()

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """A paused method does not pickle, so the copy is given the same replies again."""
        episode = self._rollout and self._rollout.episode
        kept = {"spec": self.spec, "_np_random": self._np_random}
        return _answered_again, (self.run, episode, self._replies, kept)

    def _episode(self, options: dict[str, Any]) -> int:
        if odd := options.keys() - {"episode"}:
            raise LmactError(f"reset has no option {min(odd)!r}. Its only option is 'episode'.")
        if (episode := options.get("episode")) is None:
            count = _TRAINING_EPISODES if self.run.split == "train" else self.run.episodes
            return int(self.np_random.integers(count))
        if isinstance(episode, bool) or not isinstance(episode, int | np.integer) or episode < 0:
            raise LmactError(f"An episode is a whole number from 0 up, not {episode!r:.60}.")
        return int(episode)

    def _go_on(self, rollout: Rollout, reply: Reply | None) -> tuple[list[Message], float, bool]:
        """Plays up to the next request. Returns it, the reward, and whether a move was illegal."""
        reward, illegal = 0.0, False
        while not rollout.done:
            deciding, self._deciding = self._deciding, None
            deciding = deciding or cast(Coroutine[Any, Any, Decision], self._act(rollout.turn()))
            try:
                question = deciding.send(reply)
            except StopIteration as decided:
                outcome, reply = rollout.play(decided.value), None
                reward, illegal = reward + outcome.reward, illegal or outcome.illegal is not None
                if outcome.next_start is not None:
                    self._trial += 1
                continue
            if not isinstance(question, _Question):
                deciding.close()
                raise ImpossibleSetting(
                    "An environment takes one request at a time, and this method waits for "
                    "something else."
                )
            self._deciding = deciding
            return question.request.prompt.messages(), reward, illegal
        return [], reward, illegal

    def _info(self, rollout: Rollout, *, illegal: bool) -> dict[str, Any]:
        legal = () if rollout.done else rollout.env.legal_actions.listed()
        listed = None if legal is None else list(legal)
        return {"legal_actions": listed, "trial": self._trial, "illegal": illegal}

    def _end(self) -> None:
        if self._deciding:
            self._deciding.close()
        if self._rollout:
            self._rollout.close()
        self._rollout = self._deciding = None


def _answered_again(
    run: RunSpec, episode: int | None, replies: Sequence[str], kept: dict[str, Any]
) -> PromptEnv:
    env = PromptEnv(run)
    if episode is not None:
        env.reset(options={"episode": episode})
        for reply in replies:
            env.step(reply)
    vars(env).update(kept)
    return env


# `gymnasium.make("lmact.prompt_env:lmact/Prompt-v0", task="cue")` imports this module first.
gymnasium.register("lmact/Task-v0", "lmact.config.making:make_env")
gymnasium.register("lmact/Prompt-v0", "lmact.prompt_env:make_prompt_env")

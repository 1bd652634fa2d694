"""One client's episodes as an OpenEnv environment, which tells the client no hidden rule."""

import hmac
import logging
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from openenv.core.env_server import Action, Environment, Observation, State
from openenv.core.env_server.types import EnvironmentMetadata
from pydantic import Field, model_validator

from lmact.errors import LmactError
from lmact.prompt_env import PromptEnv
from lmact.run.spec import RunSpec
from lmact.serving.limits import Limits
from lmact.system import VERSION

_log = logging.getLogger(__name__)
_SURROGATE = re.compile("[\ud800-\udfff]")


class PromptAction(Action):  # type: ignore[misc]
    """A model's answer to the last messages."""

    reply: str = Field(description="The text of the reply, which is read as in an evaluation")

    @model_validator(mode="before")
    @classmethod
    def _check(cls, data: dict[str, Any]) -> dict[str, Any]:
        # OpenEnv's client shows only "Invalid message" for pydantic's own errors.
        if data.keys() - {"metadata"} != {"reply"} or not isinstance(data["reply"], str):
            raise LmactError('An action is the text of a reply, as in {"reply": "left"}.')
        if _SURROGATE.search(data["reply"]):
            raise LmactError("The reply is not valid Unicode: it holds a lone surrogate.")
        return data


class PromptObservation(Observation):  # type: ignore[misc]
    """The prompt that an evaluation would send."""

    messages: list[dict[str, Any]] = Field(description="OpenAI-style; empty after the last step")
    legal_actions: list[str] | None = Field(description="null where they are too many to list")
    trial: int = Field(description="Counted from 0")
    illegal: bool = Field(description="Whether a random action was played in place of the reply")


class Session(Environment[PromptAction, PromptObservation, State]):  # type: ignore[misc]
    """Plays the episodes of `run` for one connection.

    Anybody with lmact can compute an episode's rule from its number, so `secret` decides which
    episode a client's seed stands for.
    """

    SUPPORTS_CONCURRENT_SESSIONS = True
    # As in an evaluation, all games share one thread, which their engines and renderers rely on.
    REQUIRES_SINGLE_THREAD_EXECUTOR = True

    def __init__(self, run: RunSpec, secret: bytes, limits: Limits) -> None:
        super().__init__()
        self._run, self._secret, self._limits = run, secret, limits
        self._env, self._state, self._playing = PromptEnv(run), State(), False

    def reset(
        self, seed: Any = None, episode_id: Any = None, episode: Any = None, **others: Any
    ) -> PromptObservation:
        """`episode_id` is the client's own label, which only `state` shows."""
        if others:
            raise LmactError(
                f"reset has no argument {min(others)!r:.60}. It takes seed, episode_id and, "
                "outside split=train, episode."
            )
        if episode is not None and self._run.split == "train":
            raise LmactError(
                "A server of split=train chooses the episodes itself, since an episode's number "
                "gives its hidden rule away. Give a seed to play the same episode again."
            )
        for name, number in {"seed": seed, "episode": episode}.items():
            if number is not None and (type(number) is not int or number < 0):
                raise LmactError(f"{name} must be a whole number from 0 up, not {number!r:.60}.")
        if episode_id is not None and not (isinstance(episode_id, str) and _is_label(episode_id)):
            raise LmactError("episode_id must be printable text of at most 255 characters.")
        drawn = secrets.randbits(128) if seed is None else seed
        keyed = int.from_bytes(hmac.digest(self._secret, str(drawn).encode(), "sha256"))
        with self._hiding_failures():
            messages, info = self._env.reset(seed=keyed, options={"episode": episode})
            self._state, self._playing = State(episode_id=episode_id), True
            return PromptObservation(messages=messages, **info)

    def step(
        self, action: PromptAction, timeout_s: float | None = None, **others: Any
    ) -> PromptObservation:
        limits = self._limits
        if not self._playing:
            raise LmactError(
                "No episode is under way: call reset() first. An episode also ends with its "
                f"connection, which is closed after {limits.idle_seconds:g} idle seconds."
            )
        if len(action.reply) > limits.reply_characters:
            raise LmactError(
                f"The reply has {len(action.reply):,} characters, and the limit is "
                f"{limits.reply_characters:,}. Nothing was played."
            )
        with self._hiding_failures():
            messages, reward, done, _, info = self._env.step(action.reply)
            self._state.step_count += 1
            self._playing = not done
            return PromptObservation(messages=messages, reward=reward, done=done, **info)

    @property
    def state(self) -> State:
        return self._state

    def get_metadata(self) -> EnvironmentMetadata:
        run = self._run
        settings = f"task={run.task.name} split={run.split} shots={run.shots} trials={run.trials}"
        return EnvironmentMetadata(name="lmact", description=settings, version=VERSION)

    def close(self) -> None:
        self._env.close()

    @contextmanager
    def _hiding_failures(self) -> Iterator[None]:
        """OpenEnv sends an exception's text to the client, and a task's may quote its rule."""
        try:
            yield
        except Exception:
            self._playing = False
            _log.exception("An episode of task=%s failed.", self._run.task.name)
            raise LmactError(
                "The episode failed, and the server's log says why. Call reset() for another."
            ) from None


def _is_label(text: str) -> bool:
    return len(text) <= 255 and text.isprintable()

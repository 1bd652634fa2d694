"""The few frozen types that the other folders exchange."""

import base64
import hashlib
import io
import json
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from lmact.errors import LmactError
from lmact.png import encode_png

Pixels: TypeAlias = NDArray[np.uint8]


def digest(value: Any) -> str:
    """A short hash of JSON data that is the same on every machine and in every release."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def derive_seed(*labels: object) -> int:
    """The seed of the random stream with this name, independent of every other."""
    return int(digest(labels)[:12], 16)


def random_stream(*labels: object) -> random.Random:
    return random.Random(derive_seed(*labels))


@dataclass(frozen=True)
class Image:
    """A picture, encoded once. Its digest is of the pixels, so PNG encoders may differ."""

    digest: str
    width: int
    height: int
    png: bytes

    @classmethod
    def from_pixels(cls, pixels: Pixels) -> "Image":
        if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
            raise LmactError(
                "An image is a uint8 array of shape (height, width, 3), "
                f"not {pixels.dtype} of shape {pixels.shape}."
            )
        height, width, _ = pixels.shape
        hashed = hashlib.sha256(b"%dx%d" % (width, height))
        hashed.update(np.ascontiguousarray(pixels).data)
        return cls(hashed.hexdigest()[:24], width, height, encode_png(pixels))

    def pixels(self) -> Pixels:
        return np.asarray(PIL.Image.open(io.BytesIO(self.png)).convert("RGB"))

    @property
    def base64(self) -> str:
        return base64.b64encode(self.png).decode()

    def __repr__(self) -> str:
        return f"<image {self.width}x{self.height} {self.digest[:8]}>"


Observation: TypeAlias = str | Image
Part: TypeAlias = str | Image
Role: TypeAlias = Literal["system", "user", "assistant"]
# An OpenAI-style chat message: its "role" and its "content".
Message: TypeAlias = dict[str, Any]


class SystemText(str):
    """A part that is the system message. It comes first in its prompt."""


class AssistantText(str):
    """A part that is shown as a turn of the model's own."""


def role_of(part: Part) -> Role:
    if isinstance(part, AssistantText):
        return "assistant"
    return "system" if isinstance(part, SystemText) else "user"


def as_turns(parts: Iterable[Part]) -> list[tuple[Role, list[Part]]]:
    return [(role, list(turn)) for role, turn in groupby(parts, role_of)]


def as_observation(raw: str | Pixels) -> Observation:
    return raw if isinstance(raw, str) else Image.from_pixels(raw)


@dataclass(frozen=True)
class Step:
    """An observation, the action executed in it, and the reward (None if it was not recorded)."""

    observation: Observation
    action: str
    reward: float | None = None


@dataclass(frozen=True, eq=False)
class Demonstration:
    id: str
    steps: tuple[Step, ...]
    # What a prompt shows before its first step.
    heading: str = ""


class Trial(Demonstration):
    """Steps that the agent itself played, in an earlier attempt of its episode."""


class LegalActions(Protocol):
    """What may be done in one state: a list, or a description with a test and a sampler."""

    def __contains__(self, action: object, /) -> bool: ...

    def sample(self, rng: random.Random) -> str:
        """One legal action, uniformly at random."""

    def listed(self) -> Sequence[str] | None:
        """Every legal action, or None where they are too many to show."""

    def describe(self) -> str:
        """What a prompt shows: the comma-separated list, or the form in words."""


@dataclass(frozen=True, eq=False)
class Passage:
    """A run of prompt parts that recurs in many requests.

    Passages compare by identity, so whatever is costly to derive from one (a token count, a wire
    encoding) can be kept in a `WeakKeyDictionary`.
    """

    parts: tuple[Part, ...]

    @cached_property
    def digest(self) -> str:
        return digest(list(map(_hashed, self.parts)))

    @cached_property
    def roles(self) -> frozenset[Role]:
        return frozenset(map(role_of, self.parts))


def _hashed(part: Part) -> Any:
    if isinstance(part, Image):
        return [part.digest]
    return part if (role := role_of(part)) == "user" else {role: part}


def _content(parts: Sequence[Part], blocks: bool) -> str | list[dict[str, Any]]:
    if not blocks and all(isinstance(part, str) for part in parts):
        return "".join(map(str, parts))
    return [
        {"type": "text", "text": str(part)}
        if isinstance(part, str)
        else {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{part.base64}"}}
        for part in parts
    ]


@dataclass(frozen=True, kw_only=True, eq=False)
class Prompt:
    """Its passages, joined with nothing between them. The parts are the user's, but for any
    `SystemText` and `AssistantText`.

    Over an episode's requests `frozen` stays the same and `history` only grows at its end. `tail`
    is never sent again. Any of them may be empty. A passage of `frozen` or `history` ends in text.
    """

    frozen: tuple[Passage, ...] = ()
    history: tuple[Passage, ...] = ()
    tail: Passage

    def passages(self) -> tuple[Passage, ...]:
        return (*self.frozen, *self.history, self.tail)

    def parts(self) -> Iterator[Part]:
        for passage in self.passages():
            yield from passage.parts

    def turns(self) -> list[tuple[Role, list[Part]]]:
        return as_turns(self.parts())

    def messages(self, *, blocks: bool = False) -> list[Message]:
        """The prompt as OpenAI-style messages.

        A message's content is a string, or a list of blocks if it has an image or `blocks` is set.
        """
        return [{"role": role, "content": _content(parts, blocks)} for role, parts in self.turns()]

    def roles(self) -> frozenset[Role]:
        return frozenset().union(*(passage.roles for passage in self.passages()))

    def text(self) -> str:
        """The prompt for people to read, with a placeholder for each image."""
        if self.roles() <= {"user"}:
            return "".join(map(str, self.parts()))
        return "\n\n".join(f"[{role}]\n{''.join(map(str, parts))}" for role, parts in self.turns())

    @cached_property
    def frozen_digest(self) -> str:
        return digest([passage.digest for passage in self.frozen])


@dataclass(frozen=True, kw_only=True, eq=False)
class Request:
    prompt: Prompt
    # Replaces the model's own temperature.
    temperature: float | None = None
    # For `model.decoding=legal`: the legal actions, and what precedes one after some reasoning.
    choices: Sequence[str] | None = None
    answer_marker: str | None = None
    # For models that sample in this process. The episode loop sets it.
    seed: int = 0
    # For caching the history: whose request it is, and the most steps that can follow. The episode
    # loop sets both.
    episode: int = 0
    steps_left: int = 0

    @classmethod
    def of(cls, *parts: Part) -> "Request":
        """A question of one's own, from texts and images. None of it is cached."""
        return cls(prompt=Prompt(tail=Passage(parts)))

    @cached_property
    def digest(self) -> str:
        return digest([self.temperature, [passage.digest for passage in self.prompt.passages()]])


@dataclass(frozen=True, kw_only=True)
class Usage:
    """Tokens. `input` includes `cached` and `cache_write`; `output` includes hidden reasoning."""

    input: int = 0
    cached: int = 0
    cache_write: int = 0
    output: int = 0


Finish: TypeAlias = Literal["stop", "length", "refusal"]


@dataclass(frozen=True, kw_only=True)
class Reply:
    text: str
    finish: Finish = "stop"
    usage: Usage = Usage()
    # None where the price is unknown.
    cost_usd: float | None = None
    # Whether the provider reported no usage, so that `usage` and `cost_usd` are estimates.
    estimated: bool = False
    # As the provider reported it.
    model_version: str | None = None
    # The provider's own word for the kind of a refusal.
    refusal_category: str | None = None

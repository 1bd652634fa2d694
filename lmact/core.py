"""The few frozen types that the other folders exchange."""

import base64
import hashlib
import io
import json
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field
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
Role: TypeAlias = Literal["tools", "system", "user", "assistant"]
# An OpenAI-style chat message: its "role" and its "content".
Message: TypeAlias = dict[str, Any]


class SystemText(str):
    """A part that is the system message. It comes first in its prompt."""


class AssistantText(str):
    """A part that is shown as a turn of the model's own."""


class OwnTurn(AssistantText):
    """A reply that goes back to its model whole, with its reasoning and its tool calls.

    The user's turn after one with tool calls is their result.
    """

    reply: "Reply"

    @classmethod
    def of(cls, reply: "Reply") -> "OwnTurn":
        turn = cls(reply.text_with_calls)
        turn.reply = reply
        return turn

    @property
    def written(self) -> int:
        """The tokens that it took to write, if it may hold reasoning that its text leaves out."""
        return self.reply.usage.output if self.reply.thought or self.reply.raw else 0

    @property
    def most_unseen(self) -> int:
        """A bound on the tokens of its reasoning, and of what frames its calls and results."""
        reply = self.reply
        opaque = len(json.dumps(reply.raw)) if reply.raw and reply.estimated else 0
        return max(self.written, len(reply.thought.encode()), opaque) + 64 * len(reply.tool_calls)


class ToolDefinition(str):
    """A part that offers a tool, as JSON with its name, description and parameters.

    It comes before the user's first turn.
    """


def role_of(part: Part) -> Role:
    if isinstance(part, AssistantText):
        return "assistant"
    if isinstance(part, ToolDefinition):
        return "tools"
    return "system" if isinstance(part, SystemText) else "user"


def as_turns(parts: Iterable[Part]) -> list[tuple[Role, list[Part]]]:
    return [(role, list(turn)) for role, turn in groupby(parts, role_of)]


def as_observation(raw: str | Pixels) -> Observation:
    return raw if isinstance(raw, str) else Image.from_pixels(raw)


@dataclass(frozen=True, kw_only=True, eq=False)
class Said:
    """What a conversation keeps of one of the model's own steps."""

    reply: "Reply"
    # The legal actions as its prompt listed them, if it did.
    legal_actions: str
    # Why another action was played, as the key of a template in `prompt.wording`.
    fault: str | None


@dataclass(frozen=True)
class Step:
    """An observation, the action executed in it, and the reward (None if it was not recorded)."""

    observation: Observation
    action: str
    reward: float | None = None
    said: Said | None = field(default=None, compare=False, repr=False)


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
    if isinstance(part, OwnTurn):
        reply = part.reply
        return {"reply": [reply.text, reply.thought, [*map(astuple, reply.tool_calls)], reply.raw]}
    return part if (role := role_of(part)) == "user" else {role: part}


def _readable(part: Part) -> str:
    if isinstance(part, OwnTurn) and part.reply.thought:
        return f"<think>{part.reply.thought}</think>\n{part}"
    return str(part)


def _content(parts: Sequence[Part], blocks: bool) -> str | list[dict[str, Any]]:
    if not blocks and all(isinstance(part, str) for part in parts):
        return "".join(map(str, parts))
    return [
        {"type": "text", "text": str(part)}
        if isinstance(part, str)
        else {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{part.base64}"}}
        for part in parts
    ]


def _message(role: Role, parts: Sequence[Part], blocks: bool) -> Message:
    if not isinstance(turn := parts[0], OwnTurn):
        return {"role": role, "content": _content(parts, blocks)}
    reply = turn.reply
    message: Message = {"role": role, "content": _content([reply.text, *parts[1:]], blocks)}
    if reply.thought:
        message["reasoning_content"] = reply.thought
    if reply.tool_calls:
        message["tool_calls"] = [call.in_message() for call in reply.tool_calls]
    return message


# The result of each tool call of a reply but the last, whose result is the next observation.
NOT_PLAYED = "This call was not played."


def with_tool_results(messages: Sequence[Message]) -> list[Message]:
    """Makes the user's message after tool calls their result.

    A tool's message holds only text, so from its first image on it stays the user's.
    """
    answered: list[Message] = []
    for message in messages:
        if not (calls := answered[-1].get("tool_calls") if answered else None):
            answered.append(message)
            continue
        given = message["content"]
        content, rest = (given, []) if isinstance(given, str) else split_at_image(given)
        results = [*[NOT_PLAYED] * (len(calls) - 1), content]
        answered += [
            {"role": "tool", "tool_call_id": call["id"], "content": result or ""}
            for call, result in zip(calls, results, strict=True)
        ]
        if rest:
            answered.append({"role": "user", "content": rest})
    return answered


def split_at_image(blocks: list[dict[str, Any]]) -> tuple[list[Any], list[Any]]:
    first = next((i for i, block in enumerate(blocks) if "image_url" in block), len(blocks))
    return blocks[:first], blocks[first:]


@dataclass(frozen=True, kw_only=True, eq=False)
class Prompt:
    """Its passages, joined with nothing between them. The parts are the user's, but for any
    `ToolDefinition`, `SystemText` and `AssistantText`.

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
        turns = [(role, parts) for role, parts in self.turns() if role != "tools"]
        return with_tool_results([_message(role, parts, blocks) for role, parts in turns])

    def tools(self) -> list[dict[str, Any]]:
        """The tools that go with `messages`, in OpenAI's form."""
        offered = (part for part in self.parts() if isinstance(part, ToolDefinition))
        return [{"type": "function", "function": json.loads(each)} for each in offered]

    def roles(self) -> frozenset[Role]:
        return frozenset().union(*(passage.roles for passage in self.passages()))

    def text(self) -> str:
        """The prompt for people to read, with a placeholder for each image."""
        if self.roles() <= {"user"}:
            return "".join(map(str, self.parts()))
        return "\n\n".join(
            f"[{role}]\n{''.join(map(_readable, parts))}" for role, parts in self.turns()
        )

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
    # Whether the reply will be sent back, so that its `thought` and `raw` must be kept.
    is_conversation: bool = False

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
class ToolCall:
    id: str
    name: str
    # As the model wrote them, so they may not be JSON.
    arguments: str

    def __str__(self) -> str:
        return f"{self.name}({self.arguments})"

    def in_message(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": self.arguments}
        return {"id": self.id or "call", "type": "function", "function": function}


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
    tool_calls: tuple[ToolCall, ...] = ()
    # In a conversation: the reasoning, as far as it can be read, and the whole turn as the provider
    # wants it back, under the name of its format.
    thought: str = ""
    raw: Mapping[str, Any] | None = field(default=None, hash=False)

    @property
    def text_with_calls(self) -> str:
        """For people to read, with each tool call on a line of its own."""
        return "\n".join(filter(None, [self.text, *map(str, self.tool_calls)]))

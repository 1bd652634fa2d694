"""Pads an episode's prompt to a length in the model's tokens, with what teaches it nothing new."""

import random
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from itertools import count, cycle
from typing import TypeAlias
from weakref import WeakKeyDictionary

from lmact.core import Demonstration, Part, Passage, Prompt, derive_seed
from lmact.demos.prose import paragraphs
from lmact.demos.sampling import DemoSettings, EpisodeSampler
from lmact.demos.sources import open_pool
from lmact.errors import ImpossibleSetting
from lmact.prompts.builder import PromptBuilder
from lmact.prompts.templates import passage
from lmact.tasks.base import Task
from lmact.tasks.grid_world import GridWorld
from lmact.tasks.splits import draw_rule
from lmact.tasks.tic_tac_toe import TicTacToe

# Each passage, under the number of demonstrations that come before it.
Padding: TypeAlias = Mapping[int, Passage]
# A paragraph or an episode.
_Piece: TypeAlias = str | Demonstration

_RULE_DRAWS = 1000
# A tokenizer may split a text's last line breaks otherwise when a word follows, as one always does.
_NEXT_WORD = "The"


class Padder:
    """Makes one run's padding.

    `prompts` lays out the task's own demonstrations, and `count_tokens` is the model's.
    """

    def __init__(
        self,
        sampler: EpisodeSampler,
        modality: str,
        prompts: PromptBuilder,
        count_tokens: Callable[[Prompt], int],
    ) -> None:
        self._sampler, self._settings, self._modality = sampler, sampler.settings, modality
        self._prompts, self._count_tokens = prompts, count_tokens
        self._sizes: WeakKeyDictionary[Demonstration, int] = WeakKeyDictionary()
        # Episodes that share a draw get the very same passages, and so share a cache.
        self._filled = lru_cache(maxsize=1)(self._fill)

    def padding(
        self, episode: int, shown: Sequence[Demonstration], longer: Sequence[Demonstration]
    ) -> Padding:
        """`demos.filler` tokens, or as many as bring `shown` to the length of `longer`."""
        tokens = self._settings.filler or self._length(longer) - self._length(shown)
        return self._filled(0 if self._sampler.one_draw else episode, tuple(shown), tokens)

    def _length(self, demonstrations: Sequence[Demonstration]) -> int:
        return sum(self._size(each, self._prompts) for each in demonstrations)

    def _fill(self, episode: int, shown: tuple[Demonstration, ...], tokens: int) -> Padding:
        pieces, prompts = self._pieces(episode, shown)
        places = {"before": [0], "between": [*range(1, len(shown))], "after": [len(shown)]}
        gaps = places[self._settings.filler_at] or [0]
        padding, used = {}, 0
        for number, gap in enumerate(gaps, 1):
            goal, taken = tokens * number // len(gaps), list[Part]()
            while used < goal and (piece := next(pieces, None)):
                if is_last := used + (size := self._size(piece, prompts)) > goal:
                    piece = self._cut(piece, goal - used, prompts)
                    size = self._size(piece, prompts)
                taken += _laid_out(piece, prompts).parts
                used += size
                if is_last:
                    break
            if taken:
                padding[gap] = passage(taken)
        return padding

    def _cut(self, piece: _Piece, tokens: int, prompts: PromptBuilder) -> _Piece:
        """As many of its first words or steps as come closest to `tokens`."""

        def first(length: int) -> _Piece:
            if isinstance(piece, str) or not length:
                return " ".join(str(piece).split()[:length])
            return replace(piece, steps=piece.steps[:length])

        whole = len(piece.split() if isinstance(piece, str) else piece.steps)
        size = cache(lambda length: self._size(first(length), prompts))
        enough = max(bisect_left(range(whole), tokens, key=size), 1)
        return first(min(enough - 1, enough, key=lambda length: abs(size(length) - tokens)))

    def _size(self, piece: _Piece, prompts: PromptBuilder) -> int:
        if isinstance(piece, Demonstration) and piece in self._sizes:
            return self._sizes[piece]
        followed = passage([*_laid_out(piece, prompts).parts, _NEXT_WORD])
        size = self._count_tokens(Prompt(tail=followed)) - self._overhead
        if isinstance(piece, Demonstration):
            self._sizes[piece] = size
        return size

    @cached_property
    def _overhead(self) -> int:
        return self._count_tokens(Prompt(tail=passage([_NEXT_WORD])))

    def _pieces(
        self, episode: int, shown: Sequence[Demonstration]
    ) -> tuple[Iterator[_Piece], PromptBuilder]:
        """The padding's material without end, and what lays it out."""
        kind, rng = self._settings.filler_kind, self._sampler.padding_stream(episode)
        if kind == "other_task":
            prompts, size, render = self._other_task
            return (render(index) for _ in count() for index in _shuffled(size, rng)), prompts
        if kind == "other_rule":
            return self._under_another_rule(episode, rng), self._prompts
        if kind == "repeat":
            return cycle(shown), self._prompts
        return paragraphs(rng, self._sampler.task.fixed_actions or ()), self._prompts

    @cached_property
    def _other_task(self) -> tuple[PromptBuilder, int, Callable[[int], Demonstration]]:
        task = other_task(self._sampler.task)
        modality = self._modality if self._modality in task.modalities else None
        modality = task.resolve_modality(modality)
        pool = open_pool(task, modality, DemoSettings())
        prompts = PromptBuilder(self._prompts.settings, task.modalities[modality])
        return prompts, len(pool), cache(pool.demonstration)

    def _under_another_rule(self, episode: int, rng: random.Random) -> Iterator[Demonstration]:
        sampler = self._sampler
        own = sampler.hidden_rule(episode)
        rules = (draw_rule(sampler.task, sampler.split, rng) for _ in range(_RULE_DRAWS))
        if (rule := next((each for each in rules if each != own), None)) is None:
            raise ImpossibleSetting(f"task={sampler.task.name} draws no other rule to pad with")
        while True:
            pool = sampler.pool.under(rule, derive_seed(rng.random()))
            for index in _shuffled(len(pool), rng):
                yield from sampler.as_shown(episode, [pool.demonstration(index)])


def other_task(own: Task) -> Task:
    """The task whose episodes pad those of `own`. The two share no action."""
    known = {action.casefold() for action in own.fixed_actions or ()}
    for task in (TicTacToe(), GridWorld()):
        if not any(each in known or own.well_formed(each) for each in task.fixed_actions):
            return task
    raise ImpossibleSetting(
        f"task={own.name} shares actions with both tic-tac-toe and the grid world, so "
        "demos.filler_kind=other_task has nothing unrelated to show"
    )


def _laid_out(piece: _Piece, prompts: PromptBuilder) -> Passage:
    if isinstance(piece, str):
        return passage([f"{piece}\n\n" if piece else ""])
    return prompts.frozen([piece])[-1]


def _shuffled(size: int, rng: random.Random) -> list[int]:
    return rng.sample(range(size), size)

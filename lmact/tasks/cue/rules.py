"""The kinds of rule that are few enough for one table of the right action for each cue."""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations, permutations, product
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lmact.tasks.cue.objects import ATTRIBUTES, OBJECTS

Kind: TypeAlias = Literal["lookup", "attribute", "pair"]
# A cue, the position of an action, and whether that action was right.
Evidence: TypeAlias = tuple[str, int, bool]

ACTIONS = ("left", "right", "up", "down")
WORDS = ("dax", "wug", "fep", "blick", "toma", "zorp")
_ORDERS = list(permutations(range(len(ACTIONS))))
_CODES = np.array(list(OBJECTS.values()))


@dataclass(frozen=True)
class Rules:
    """All are equally likely."""

    # The row of each rule, by its text.
    rows: dict[str, int]
    # The column of each cue.
    columns: dict[str, int]
    # Positions in `ACTIONS`.
    answers: NDArray[np.int8]
    # Each cue, with the position of its value in each attribute.
    cues: dict[str, tuple[int, ...]]

    def draw(self, rng: random.Random) -> str:
        return rng.choice([*self.rows])

    def answer(self, rule: str, cue: str) -> str | None:
        """None if the text `rule` is none of these rules."""
        if rule not in self.rows:
            return None
        return ACTIONS[int(self.answers[self.rows[rule], self.columns[cue]])]

    def posterior(self, evidence: Iterable[Evidence]) -> Callable[[str], NDArray[np.float64]]:
        """For any cue, each action's chance under the rules that are contradicted least."""
        counts = np.zeros(len(self.rows), np.int64)
        for (cue, action, was_right), times in Counter(evidence).items():
            counts += times * ((self.answers[:, self.columns[cue]] == action) != was_right)
        best = self.answers[counts == counts.min()]
        return lambda cue: np.eye(len(ACTIONS))[best[:, self.columns[cue]]].mean(axis=0)


@cache
def rules_of(kind: Kind) -> Rules:
    rules = dict({"lookup": _lookups, "attribute": _by_attribute, "pair": _by_pair}[kind]())
    cues: dict[str, tuple[int, ...]]
    cues = {word: (at,) for at, word in enumerate(WORDS)} if kind == "lookup" else OBJECTS
    return Rules(
        rows={text: row for row, text in enumerate(rules)},
        columns={cue: column for column, cue in enumerate(cues)},
        answers=np.array(list(rules.values()), np.int8),
        cues=cues,
    )


def _lookups() -> Iterator[tuple[str, Sequence[int]]]:
    """Each action has one or two words, so that knowing the commonest action earns little."""
    for answers in product(range(len(ACTIONS)), repeat=len(WORDS)):
        if all(1 <= answers.count(action) <= 2 for action in range(len(ACTIONS))):
            yield _listed(WORDS, [ACTIONS[each] for each in answers]), answers


def _by_attribute() -> Iterator[tuple[str, Sequence[int]]]:
    for (column, (name, values)), order in product(enumerate(ATTRIBUTES.items()), _ORDERS):
        text = f"{name}: {_listed(values, [ACTIONS[each] for each in order])}"
        yield text, np.take(order, _CODES[:, column]).tolist()


def _by_pair() -> Iterator[tuple[str, Sequence[int]]]:
    """The first attribute names an action and the second moves on from it, so that neither tells
    anything by itself."""
    # Moving on from all four by the same amount would repeat a rule.
    shifts = [order for order in _ORDERS if order[0] == 0]
    for (one, (_, firsts)), (two, (_, seconds)) in combinations(enumerate(ATTRIBUTES.items()), 2):
        for order, shift in product(_ORDERS, shifts):
            named = _listed(firsts, [ACTIONS[each] for each in order])
            answers = np.take(order, _CODES[:, one]) + np.take(shift, _CODES[:, two])
            yield f"{named}; then on by {_listed(seconds, shift)}", (answers % 4).tolist()


def _listed(keys: Sequence[str], values: Sequence[object]) -> str:
    return ", ".join(f"{key}={value}" for key, value in zip(keys, values, strict=True))

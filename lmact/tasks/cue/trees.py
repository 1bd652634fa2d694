"""Rules that are decision trees over an object's attributes, and the exact posterior over them."""

import json
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import permutations, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmact.tasks.cue import objects
from lmact.tasks.cue.rules import ACTIONS, Evidence

# An object with fewer attributes has the last of these.
ATTRIBUTES = {
    "owner": ("my", "your", "his", "her"),
    "size": ("tiny", "small", "large", "huge"),
    "motion": ("still", "rolling", "spinning", "falling"),
    "material": ("wood", "glass", "stone", "paper"),
    **objects.ATTRIBUTES,
}
_VALUES = len(ACTIONS)
_ORDERS = np.array(list(permutations(range(_VALUES))))
# The log likelihood of a contradiction, so low that it outweighs any tree's prior.
_CONTRADICTION = -1e4


@dataclass(frozen=True)
class Trees:
    """Each path tests `depth` different attributes, and its last test has all four actions.

    As text, a tree is JSON: `{attribute: {value: subtree or action}}`.
    """

    depth: int
    attribute_count: int

    @property
    def attributes(self) -> dict[str, tuple[str, ...]]:
        return dict([*ATTRIBUTES.items()][-self.attribute_count :])

    @property
    def cues(self) -> dict[str, tuple[int, ...]]:
        """Each object's name, with the position of its value in each attribute."""
        return _objects(self.attribute_count)

    def draw(self, rng: random.Random) -> str:
        return _drawn(self, rng.getrandbits(64))

    def answer(self, tree: str, name: str) -> str | None:
        """None if the text `tree` is no tree for this object."""
        values = dict(zip(self.attributes, name.split(), strict=True))
        try:
            node = _parsed(tree)
            for _ in range(self.depth):
                [(attribute, branches)] = node.items()
                node = branches[values[attribute]]
        except (ValueError, LookupError, AttributeError, TypeError):
            return None
        return str(node) if node in ACTIONS else None

    def posterior(self, evidence: Iterable[Evidence]) -> Callable[[str], NDArray[np.float64]]:
        """For any object, each action's chance under the trees that are contradicted least."""
        return _Posterior(self, list(evidence)).chances


@cache
def _objects(count: int) -> dict[str, tuple[int, ...]]:
    names = map(" ".join, product(*[*ATTRIBUTES.values()][-count:]))
    return dict(zip(names, product(range(_VALUES), repeat=count), strict=True))


_parsed = lru_cache(maxsize=64)(json.loads)


# An episode's rule is drawn again for each of its demonstrations.
@lru_cache(maxsize=64)
def _drawn(trees: Trees, seed: int) -> str:
    rng, attributes = random.Random(seed), trees.attributes

    def subtree(untested: Sequence[str], depth: int) -> dict[str, Any]:
        tested = rng.choice(untested)
        rest = [each for each in untested if each != tested]
        below: Sequence[object]
        if depth == 1:
            below = rng.sample(ACTIONS, _VALUES)
        else:
            below = [subtree(rest, depth - 1) for _ in range(_VALUES)]
        return {tested: dict(zip(attributes[tested], below, strict=True))}

    return json.dumps(subtree([*attributes], trees.depth))


class _Posterior:
    """Sums over all trees by dynamic programming, since subtrees are drawn independently.

    A node is known by the attributes tested above it and their values. Arrays have one axis for
    each of those attributes, in rising order, and so hold all such nodes at once.
    """

    def __init__(self, trees: Trees, evidence: Sequence[Evidence]) -> None:
        self._trees = trees
        codes = np.array([trees.cues[name] for name, _, _ in evidence], np.int64)
        self._codes = codes.reshape(len(evidence), trees.attribute_count)
        actions = np.array([action for _, action, _ in evidence], np.int64)
        right = np.array([was_right for _, _, was_right in evidence], bool)
        # For each piece of evidence, the answers that it contradicts.
        self._against = (np.arange(_VALUES) == actions[:, None]) != right[:, None]
        self._by_choice: dict[tuple[int, ...], NDArray[np.float64]] = {}
        self._by_node: dict[tuple[int, ...], NDArray[np.float64]] = {}

    def chances(self, name: str) -> NDArray[np.float64]:
        code = self._trees.cues[name]

        @cache
        def below(tested: tuple[int, ...]) -> NDArray[np.float64]:
            node = tuple(code[each] for each in tested)
            weights = np.exp(self._choices(tested)[node] - self._likelihood(tested)[node])
            if len(tested) + 1 < self._trees.depth:
                outcomes = [below(_with(tested, each)) for each in self._untested(tested)]
            else:
                answers = [_ORDERS[:, code[each]] for each in self._untested(tested)]
                outcomes = list(np.eye(_VALUES)[np.concatenate(answers)])
            return np.asarray(np.average(outcomes, axis=0, weights=weights))

        return below(())

    def _likelihood(self, tested: tuple[int, ...]) -> NDArray[np.float64]:
        """The log likelihood of the evidence at each node, up to a constant of its level."""
        if tested not in self._by_node:
            choices = self._choices(tested)
            top = choices.max(axis=-1, keepdims=True)
            self._by_node[tested] = top[..., 0] + np.log(np.exp(choices - top).sum(axis=-1))
        return self._by_node[tested]

    def _choices(self, tested: tuple[int, ...]) -> NDArray[np.float64]:
        """`_likelihood` for each attribute that the node may test, along a last axis.

        A last test also chooses an order of the actions.
        """
        if tested not in self._by_choice:
            choices = []
            for attribute in self._untested(tested):
                if len(tested) + 1 < self._trees.depth:
                    child = _with(tested, attribute)
                    choices.append(self._likelihood(child).sum(child.index(attribute))[..., None])
                else:
                    counts = self._contradictions((*tested, attribute))
                    choices.append(_CONTRADICTION * counts[..., range(_VALUES), _ORDERS].sum(-1))
            self._by_choice[tested] = np.concatenate(choices, axis=-1)
        return self._by_choice[tested]

    def _contradictions(self, path: tuple[int, ...]) -> NDArray[np.float64]:
        """How much evidence each answer contradicts, at each leaf of a path."""
        shape = (_VALUES,) * len(path)
        leaves = np.ravel_multi_index(tuple(self._codes[:, path].T), shape)
        counts = [np.bincount(leaves, against, _VALUES ** len(path)) for against in self._against.T]
        return np.stack(counts, axis=-1).reshape(*shape, _VALUES).astype(np.float64)

    def _untested(self, tested: tuple[int, ...]) -> list[int]:
        return [each for each in range(self._trees.attribute_count) if each not in tested]


def _with(tested: tuple[int, ...], attribute: int) -> tuple[int, ...]:
    return tuple(sorted((*tested, attribute)))

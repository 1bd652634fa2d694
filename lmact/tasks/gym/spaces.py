"""Gymnasium's spaces as text and pixels."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from lmact.core import LegalActions, Pixels
from lmact.errors import LmactError
from lmact.tasks.actions import BoxActions, ListedActions, parse_numbers

# As in Minari, smaller arrays of bytes are codes, not pictures.
_SMALLEST_IMAGE = 32
_ARRAYS = (spaces.Box, spaces.MultiBinary, spaces.MultiDiscrete)
_VARIABLE = (spaces.Graph, spaces.OneOf, spaces.Sequence)


def is_image(space: Space[Any]) -> bool:
    return (
        isinstance(space, spaces.Box)
        and space.dtype == np.uint8
        and space.shape[2:] in ((), (1,), (3,))
        and min((*space.shape, 0, 0)[:2]) >= _SMALLEST_IMAGE
    )


def leaves(space: Space[Any]) -> Iterator[Space[Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in space.values() if isinstance(space, spaces.Dict) else space:
            yield from leaves(part)
    else:
        yield space


def count_numbers(space: Space[Any]) -> int:
    return sum(math.prod(leaf.shape or ()) for leaf in leaves(space))


def varies_in_shape(space: Space[Any]) -> bool:
    return any(isinstance(leaf, _VARIABLE) for leaf in leaves(space))


def is_numeric(space: Space[Any]) -> bool:
    return all(isinstance(leaf, (spaces.Discrete, *_ARRAYS)) for leaf in leaves(space))


def signature(space: Space[Any]) -> str:
    """What two spaces must share. Bounds and precision change between releases, so they do not."""
    if isinstance(space, spaces.Dict):
        return f"Dict({', '.join(f'{key}: {signature(space[key])}' for key in sorted(space))})"
    if isinstance(space, spaces.Tuple):
        return f"Tuple({', '.join(map(signature, space))})"
    if isinstance(space, spaces.Discrete):
        return f"Discrete({space.n}{f', start={space.start}' if space.start else ''})"
    if isinstance(space, _ARRAYS):
        return f"{'Image' if is_image(space) else type(space).__name__}{space.shape}"
    return type(space).__name__ if isinstance(space, _VARIABLE) else "Text"


def show(space: Space[Any], value: Any, decimals: int) -> str | Pixels:
    if is_image(space):
        pixels = np.atleast_3d(_as_bytes(np.asarray(value)))
        return np.array(np.broadcast_to(pixels, (*pixels.shape[:2], 3)), order="C")
    if isinstance(value, str):
        return value
    return json.dumps(_plain(value, decimals), sort_keys=True, ensure_ascii=False)


def _as_bytes(image: NDArray[Any]) -> Pixels:
    low, high = image.min(), image.max()
    lies_within_one = high <= 1 and (image % 1).any()
    if not 0 <= low <= high < 256 or lies_within_one:
        raise LmactError(
            f"The environment declares an image of bytes, and gave values from {low:g} to "
            f"{high:g}. Register a wrapped version whose pixels run from 0 to 255."
        )
    return image.astype(np.uint8, copy=False)


def _plain(value: Any, decimals: int) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item, decimals) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, decimals) for item in value]
    return round(value, decimals) + 0.0 if isinstance(value, float) else value


def shown_numbers(text: str) -> list[float]:
    """The numbers of an observation in a numeric space, as `show` wrote it."""
    return list(_numbers(json.loads(text)))


def _numbers(value: Any) -> Iterator[float]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _numbers(item)
    else:
        yield value if math.isfinite(value) else 0.0


def cast_to_space(space: Space[Any], value: Any, decimals: int) -> Any:
    """A value in the types of its space, where they hold it to `decimals`, and else as it is."""
    if isinstance(space, spaces.Dict):
        return {key: cast_to_space(space[key], value[key], decimals) for key in space}
    if isinstance(space, spaces.Tuple):
        parts = zip(space, value, strict=True)
        return tuple(cast_to_space(part, item, decimals) for part, item in parts)
    if isinstance(space, (spaces.Discrete, *_ARRAYS)):
        return _typed_array(space, np.asarray(value), decimals)
    if isinstance(space, spaces.Sequence):
        return _typed_items(space.feature_space, value, decimals, stacked=space.stack)
    if isinstance(space, spaces.OneOf):
        index, item = value
        return int(index), cast_to_space(space[index], item, decimals)
    if isinstance(space, spaces.Graph):
        nodes, edges, links = value
        return {
            "nodes": _typed_items(space.node_space, nodes, decimals),
            "edges": None if edges is None else _typed_items(space.edge_space, edges, decimals),
            "edge_links": None if links is None else np.asarray(links),
        }
    if not _prints_whole(value):
        raise LmactError(
            f"lmact cannot show all of a {type(value).__name__} in a space of type "
            f"{type(space).__name__}. Register a wrapped environment whose observations are text "
            "or lie in Gymnasium's own spaces."
        )
    return str(value)


def _typed_array(space: Space[Any], array: NDArray[Any], decimals: int) -> NDArray[Any]:
    if array.size == math.prod(shape := space.shape or ()):
        array = array.reshape(shape)
    if array.dtype == space.dtype:
        return array
    if array.dtype.kind not in "biuf":
        array = array.astype(float)
    with np.errstate(all="ignore"):
        typed = array.astype(space.dtype)
        holds = np.allclose(typed, array, rtol=0, atol=10.0**-decimals / 2, equal_nan=True)
    return typed if holds else array


def _typed_items(space: Any, items: Any, decimals: int, *, stacked: bool = True) -> list[Any]:
    items = unstack(space, items) if stacked else items
    return [cast_to_space(space, item, decimals) for item in items]


def _prints_whole(value: Any) -> bool:
    """`str` shortens a long array, and may say nothing about another object."""
    if isinstance(value, dict | list | tuple):
        return all(map(_prints_whole, value.items() if isinstance(value, dict) else value))
    return isinstance(value, str | bytes | int | float | np.generic | None)


def unstack(space: Space[Any], stacked: Any) -> list[Any]:
    """The values of a batch, which keeps one array for each part of the space."""
    if isinstance(space, spaces.Dict):
        columns = [unstack(space[key], stacked[key]) for key in space]
        return [dict(zip(space, row, strict=True)) for row in zip(*columns, strict=True)]
    if isinstance(space, spaces.Tuple):
        return list(zip(*map(unstack, space, stacked), strict=True))
    return list(stacked)


@dataclass(frozen=True)
class NamedActions:
    """A `Discrete` action space."""

    first: int
    names: Sequence[str]

    def legal(self) -> LegalActions:
        return ListedActions(self.names)

    def value(self, action: str) -> Any:
        return self.first + self.names.index(action)

    def text(self, value: Any) -> str:
        if not 0 <= (index := np.asarray(value).item() - self.first) < len(self.names):
            raise ValueError(f"{value} is no action")
        return self.names[int(index)]


class NumberActions:
    """A bounded `Box` action space, as one flat list."""

    def __init__(self, space: spaces.Box, decimals: int) -> None:
        self._space = space
        self._decimals = decimals
        # Through text, since a float32 bound of 0.7 is 0.69999999 and would refuse 0.7.
        self._low, self._high = (
            tuple(float(str(bound)) for bound in side.ravel()) for side in (space.low, space.high)
        )

    def legal(self) -> LegalActions:
        return BoxActions(self._low, self._high)

    def value(self, action: str) -> Any:
        numbers = np.reshape(parse_numbers(action) or [], self._space.shape)
        whole = np.issubdtype(self._space.dtype, np.integer)
        return (numbers.round() if whole else numbers).astype(self._space.dtype)

    def text(self, value: Any) -> str:
        """Clipped to the bounds, as environments clip what a trained policy sends."""
        numbers = np.asarray(value, float).reshape(len(self._low))
        if not np.isfinite(numbers).all():
            raise ValueError(f"{value} is no action")
        return str((np.clip(numbers.round(self._decimals), self._low, self._high) + 0.0).tolist())

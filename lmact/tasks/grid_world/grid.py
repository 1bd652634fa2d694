"""The grid's state, its moves and its two text forms."""

import json
from collections import deque
from dataclasses import dataclass, replace
from typing import TypeAlias

from lmact.errors import LmactError

# Row and column, from the top left corner of the outer wall.
Cell: TypeAlias = tuple[int, int]

MOVES = {"left": (0, -1), "right": (0, 1), "up": (-1, 0), "down": (1, 0)}


@dataclass(frozen=True)
class Grid:
    size: int
    player: Cell
    target: Cell
    obstacles: frozenset[Cell] = frozenset()

    def is_open(self, cell: Cell) -> bool:
        return 0 < min(cell) <= max(cell) < self.size - 1 and cell not in self.obstacles

    def moved(self, action: str) -> "Grid":
        cell = _neighbour(self.player, action)
        return replace(self, player=cell) if self.is_open(cell) else self

    def distances(self) -> dict[Cell, int]:
        """The number of moves to the target from each cell that can reach it."""
        distances = {self.target: 0}
        frontier = deque([self.target])
        while frontier:
            here = frontier.popleft()
            for cell in (_neighbour(here, action) for action in MOVES):
                if cell not in distances and self.is_open(cell):
                    distances[cell] = distances[here] + 1
                    frontier.append(cell)
        return distances

    def tiles(self) -> list[list[str]]:
        return [[self._tile((r, c)) for c in range(self.size)] for r in range(self.size)]

    def _tile(self, cell: Cell) -> str:
        if cell == self.player:
            return "player"
        if cell == self.target:
            return "target"
        return "tile" if self.is_open(cell) else "wall"

    def coords(self) -> str:
        fields: dict[str, object] = {"player": list(self.player), "target": list(self.target)}
        if self.obstacles:
            fields["obstacles"] = [list(cell) for cell in sorted(self.obstacles)]
        return str(fields)

    def ascii(self) -> str:
        rule = "-" * (9 * self.size + 1)
        rows = ("|" + "|".join(tile.center(8) for tile in row) + "|" for row in self.tiles())
        return rule + "".join(f"\n{row}\n{rule}" for row in rows)


def parse_grid(text: str, size: int) -> Grid:
    """Reads either text form."""
    try:
        if "|" in text:
            rows = [line.strip(" |").split("|") for line in text.splitlines() if "|" in line]
            return grid_of_tiles([[tile.strip() for tile in row] for row in rows], size)
        fields = json.loads(text.replace("'", '"'))
        obstacles = frozenset(map(_cell, fields.get("obstacles", ())))
        return Grid(size, _cell(fields["player"]), _cell(fields["target"]), obstacles)
    except (ValueError, KeyError, TypeError, AttributeError, IndexError, RecursionError):
        raise LmactError(
            f"A grid is its {size}x{size} ascii board, or coordinates such as "
            f"{{'player': [1, 2], 'target': [3, 1]}}, not {text[:80]!r}."
        ) from None


def grid_of_tiles(tiles: list[list[str]], size: int) -> Grid:
    if [len(row) for row in tiles] != [size] * size:
        raise ValueError("wrong size")
    inside = {(r, c): tiles[r][c] for r in range(1, size - 1) for c in range(1, size - 1)}
    where = {tile: cell for cell, tile in inside.items()}
    obstacles = frozenset(cell for cell, tile in inside.items() if tile == "wall")
    # The player hides the target on arrival.
    return Grid(size, where["player"], where.get("target", where["player"]), obstacles)


def _cell(pair: list[int]) -> Cell:
    row, column = pair
    if type(row) is not int or type(column) is not int:
        raise TypeError("not whole numbers")
    return row, column


def _neighbour(cell: Cell, action: str) -> Cell:
    rows, columns = MOVES[action]
    return cell[0] + rows, cell[1] + columns

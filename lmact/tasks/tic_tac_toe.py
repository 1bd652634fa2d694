"""Tic-tac-toe against an opponent that plays uniformly at random."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean
from typing import ClassVar

import numpy as np
import PIL.Image
import PIL.ImageDraw
from numpy.typing import NDArray

from lmact.core import Image, Observation, Pixels, random_stream
from lmact.errors import LmactError
from lmact.tasks.actions import ListedActions
from lmact.tasks.base import ArchiveLayout, Layout, Task, thumbnail
from lmact.tasks.env import TaskEnv

# A board is nine characters, row by row: "x", "o" or " ".
CELLS = tuple(row + column for row in "abc" for column in "123")
_LINES = ((0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6))
_ROW_RULE = "-" * 10
_MOST_MARKS_AT_START = 5
_POOL_SIZE = 1000
_CELL_PIXELS = 256


def _mover(board: str) -> str:
    return "x" if board.count(" ") % 2 else "o"


def _empty_cells(board: str) -> list[int]:
    return [cell for cell, mark in enumerate(board) if mark == " "]


def _play(board: str, cell: int) -> str:
    return board[:cell] + _mover(board) + board[cell + 1 :]


@cache
def _won(board: str) -> bool:
    return any(board[a] == board[b] == board[c] != " " for a, b, c in _LINES)


def _over(board: str) -> bool:
    return _won(board) or " " not in board


@cache
def _value(board: str) -> int:
    """For the side to move under perfect play: 0 for a draw, and more for a quicker win."""
    if _won(board):
        return -1 - board.count(" ")
    return max((_move_value(board, cell) for cell in _empty_cells(board)), default=0)


def _move_value(board: str, cell: int) -> int:
    return -_value(_play(board, cell))


def random_play_value(start: str, steps: int) -> float:
    """The exact mean score of random play from a start, within this many steps."""
    return _chance_value(_parse(start), 2 * steps)


@cache
def _chance_value(board: str, plies: int) -> float:
    """For the side to move, when both play at random."""
    if _over(board) or not plies:
        return -float(_won(board))
    return -fmean(_chance_value(_play(board, cell), plies - 1) for cell in _empty_cells(board))


def _format(board: str) -> str:
    return f"\n{_ROW_RULE}\n".join(" | ".join(board[row : row + 3]) for row in (0, 3, 6))


def _parse(text: str) -> str:
    rows = [line.split("|") for line in text.splitlines() if "|" in line]
    marks = [cell.strip().lower() or " " for row in rows for cell in row]
    if [len(row) for row in rows] != [3, 3, 3] or not set(marks) <= {"x", "o", " "}:
        raise LmactError(f"A tic-tac-toe board is three rows like 'x | o |  ', not {text[:80]!r}.")
    return "".join(marks)


@cache
def _starts() -> tuple[str, ...]:
    """Every unfinished position with few marks that the side to move has not already lost."""
    level = {" " * 9}
    boards = set(level)
    for _ in range(_MOST_MARKS_AT_START):
        level = {_play(board, cell) for board in level for cell in _empty_cells(board)}
        level = {board for board in level if not _over(board)}
        boards |= level
    starts = [_format(board) for board in sorted(boards) if _value(board) >= 0]
    random_stream("tic_tac_toe", "starts").shuffle(starts)
    return tuple(starts)


def _draw(board: str) -> Pixels:
    side = 3 * _CELL_PIXELS
    picture = PIL.Image.new("RGB", (side, side), "white")
    pen = PIL.ImageDraw.Draw(picture)
    for offset in (_CELL_PIXELS, 2 * _CELL_PIXELS):
        pen.rectangle((offset - 4, 0, offset + 3, side), "black")
        pen.rectangle((0, offset - 4, side, offset + 3), "black")
    for cell, mark in enumerate(board):
        top, left = (_CELL_PIXELS * index + 52 for index in divmod(cell, 3))
        bottom, right = top + 151, left + 151
        if mark == "x":
            pen.line((left, top, right, bottom), (200, 30, 30), 22)
            pen.line((left, bottom, right, top), (200, 30, 30), 22)
        elif mark == "o":
            pen.ellipse((left - 8, top - 8, right + 8, bottom + 8), None, (20, 70, 200), 22)
    return np.array(picture)


class TicTacToeEnv(TaskEnv):
    forfeit_reward = -1.0
    _board = " " * 9

    def begin(self, start: str) -> None:
        board = _parse(start)
        if board.count("x") - board.count("o") not in (0, 1) or _over(board):
            raise LmactError(f"This is no unfinished game in which x moved first:\n{start}")
        self._board = board

    def act(self, action: str) -> tuple[float, bool]:
        self._board = _play(self._board, CELLS.index(action))
        if _over(self._board):
            return float(_won(self._board)), True
        self._board = _play(self._board, self.rng.choice(_empty_cells(self._board)))
        return (-1.0 if _won(self._board) else 0.0), _over(self._board)

    def observe(self) -> str | Pixels:
        return _draw(self._board) if self.modality == "image" else _format(self._board)

    def legal_actions(self) -> ListedActions:
        return ListedActions(CELLS[cell] for cell in _empty_cells(self._board))

    def expert_action(self, rng: random.Random) -> str:
        board = self._board
        return CELLS[max(_empty_cells(board), key=lambda cell: _move_value(board, cell))]

    def judge(self, action: str) -> Mapping[str, float]:
        """A move is optimal if it keeps the outcome under perfect play, however slowly."""
        board = self._board
        kept = np.sign(_move_value(board, CELLS.index(action))) == np.sign(_value(board))
        return {"optimal": float(kept), "blunder": float(not kept)}


@dataclass(frozen=True, kw_only=True)
class TicTacToe(Task):
    name: str = "tic_tac_toe"

    modalities: ClassVar[Mapping[str, Layout]] = {"ascii": "block", "image": "inline"}
    max_steps = 5
    image_size = (3 * _CELL_PIXELS, 3 * _CELL_PIXELS)
    fixed_actions = CELLS
    rules = (
        "This is tic-tac-toe, and x moved first. You play the side whose turn it is. An action "
        "names an empty cell by its row (a to c, from the top) and its column (1 to 3, from "
        "the left), such as b2. Three of your marks in a row, a column or a diagonal win."
    )
    success_score = 1.0
    score_range = (-1.0, 1.0)
    archive = ArchiveLayout(
        folder="tic_tac_toe",
        actions="actions_txt",
        observations={
            "ascii": ("observations_txt",),
            "image": ("observations_png", "observations_rgb"),
        },
        starts="observations_txt",
        rgb_size=(256, 256),
    )

    def make_env(self, modality: str, max_steps: int) -> TicTacToeEnv:
        return TicTacToeEnv(self, modality, max_steps)

    def evaluation_starts(self) -> Sequence[str]:
        return _starts()[_POOL_SIZE:]

    def pool_starts(self) -> Sequence[str]:
        return _starts()[:_POOL_SIZE]

    def features(self, observation: Observation, modality: str) -> NDArray[np.float32]:
        if isinstance(observation, Image):
            return thumbnail(observation, 9, 9).ravel()
        board = _parse(observation)
        return np.array([mark == kind for mark in board for kind in "xo "], np.float32)

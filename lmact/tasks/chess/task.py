"""The chess task's settings and starts."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Annotated, ClassVar

import chess
import numpy as np
from annotated_types import Ge, Le
from numpy.typing import NDArray

from lmact.core import Image, LegalActions, Observation, Step, as_observation
from lmact.identity import OPERATIONAL
from lmact.tasks.actions import ListedActions
from lmact.tasks.base import ArchiveLayout, Layout, Task, thumbnail
from lmact.tasks.chess.drawing import PIECES, SIDE
from lmact.tasks.chess.engine import Engine, shared_engine
from lmact.tasks.chess.env import ChessEnv, render
from lmact.tasks.chess.game import SAN, ChessGame, final_fen
from lmact.tasks.chess.players import TOP_LEVEL

OPENINGS = Path(__file__).parent / "data" / "openings.txt"
_POOL_SIZE = 1000
_NODES_PER_LEVEL = 100
_FEN_TO_SQUARES = str.maketrans({"/": "", **{str(gap): "." * gap for gap in range(1, 9)}})


@cache
def _openings() -> tuple[str, ...]:
    return tuple(OPENINGS.read_text().splitlines())


@dataclass(frozen=True, kw_only=True)
class Chess(Task):
    name: str = "chess"
    # The opponent's skill level. The paper's is 0.
    level: Annotated[int, Ge(0), Le(TOP_LEVEL)] = 0
    # How many positions the opponent may search for a move. By default it is 1 + 100 * level.
    nodes: Annotated[int, Ge(1), Le(100_000_000)] | None = None
    # The share of the opponent's moves that are uniformly random instead of the engine's.
    random_moves: Annotated[float, Ge(0), Le(1)] = 0.0
    # The engine's path. By default it is looked for on PATH, in /usr/games and in Homebrew.
    stockfish: str | None = field(default=None, metadata=OPERATIONAL)

    modalities: ClassVar[Mapping[str, Layout]] = {
        "fen": "inline",
        "ascii": "block",
        "pgn": "block",
        "image": "inline",
    }
    max_steps = 100
    image_size = (SIDE, SIDE)
    rules = (
        "This is chess, and you play the side whose turn it is. An action is one move in "
        "standard algebraic notation, with + after a check and # after a checkmate, such as "
        "e4, Nxf7+, O-O or e8=Q#. Checkmate your opponent to win. A draw that could be claimed "
        "ends the game."
    )
    success_score = 1.0
    score_range = (-1.0, 1.0)
    archive = ArchiveLayout(
        folder="chess",
        actions="actions_san",
        observations={
            "fen": ("observations_fen",),
            "ascii": ("observations_txt",),
            "pgn": ("observations_pgn",),
            "image": ("observations_png", "observations_rgb"),
        },
        starts="observations_pgn",
        rgb_size=(256, 256),
    )

    @property
    def engine(self) -> Engine:
        return shared_engine(self.stockfish)

    @property
    def opponent_nodes(self) -> int:
        # On a single node a higher level would hardly play better.
        return self.nodes or 1 + _NODES_PER_LEVEL * self.level

    def make_env(self, modality: str, max_steps: int) -> ChessEnv:
        return ChessEnv(self, modality, max_steps)

    def evaluation_starts(self) -> Sequence[str]:
        return _openings()[_POOL_SIZE:]

    def pool_starts(self) -> Sequence[str]:
        return _openings()[:_POOL_SIZE]

    def check(self) -> None:
        self.engine.version()

    def engine_version(self) -> str:
        return self.engine.version()

    def shut_down(self) -> None:
        self.engine.shut_down()

    def well_formed(self, action: str) -> bool:
        return SAN.fullmatch(action) is not None

    def features(self, observation: Observation, modality: str) -> NDArray[np.float32]:
        """Which piece stands on which square, and whose turn it is where the text tells."""
        if isinstance(observation, Image):
            return thumbnail(observation, 32, 32)[..., 1].ravel()
        if modality == "ascii":
            squares, turn = "".join(observation.split()), ""
        else:
            fen = final_fen(observation) if modality == "pgn" else observation
            placement, _, turn = fen.partition(" ")
            squares = placement.translate(_FEN_TO_SQUARES)
        codes = np.frombuffer(squares.encode()[:64].ljust(64), np.uint8)
        pieces = codes[:, None] == np.frombuffer(PIECES.encode(), np.uint8)
        return np.append(pieces, turn.startswith("b")).astype(np.float32)

    def longest_episode(self, modality: str, steps: int) -> Iterator[tuple[Step, LegalActions]]:
        """Random moves by both sides after the longest opening, with draws never claimed."""
        rng = random.Random(0)
        game = ChessGame(max(self.evaluation_starts(), key=len))
        for _ in range(steps):
            observation = as_observation(render(game, modality))
            legal = ListedActions(game.legal_names())
            yield Step(observation, legal.sample(rng), 0.0), legal
            for _ in range(2):
                _push_without_ending(game.board, rng)


def _push_without_ending(board: chess.Board, rng: random.Random) -> None:
    moves = list(board.legal_moves)
    for move in rng.sample(moves, len(moves)):
        board.push(move)
        if any(board.legal_moves):
            return
        board.pop()

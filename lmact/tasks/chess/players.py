"""What Stockfish is used for: the opponent, the expert and the judge."""

import random
from collections.abc import Sequence

from lmact.tasks.chess.engine import MATE, Engine, ScoredMove
from lmact.tasks.chess.game import ChessGame

TOP_LEVEL = 20
EXPERT_NODES = 5000
# Evaluations are clamped to this many centipawns either way before one is taken from another.
CLAMP = 1000
BLUNDER = 300

# Stockfish 15.1's constants for weakened play, in its internal units.
_CANDIDATES = 4
_UNITS_PER_CENTIPAWN = 3.61
_MATE_UNITS = 32_000
_PAWN_UNITS = 126


def opponent_move(
    engine: Engine, game: ChessGame, level: int, nodes: int, rng: random.Random
) -> str:
    """Stockfish's `Skill Level`, with chance drawn from `rng` where its own comes from a clock."""
    if level == TOP_LEVEL:
        return engine.search(game.uci_position(), nodes)[0].move
    lines = engine.search(game.uci_position(), nodes, lines=_CANDIDATES, depth=1 + level)
    complete = len(lines) >= _CANDIDATES or len(lines) == game.board.legal_moves.count()
    return pick_weakly(lines, complete, level, rng)


def pick_weakly(lines: Sequence[ScoredMove], complete: bool, level: int, rng: random.Random) -> str:
    scores = [_internal_units(line.score) for line in lines]
    best = max(scores)
    spread = min(best - min(scores), _PAWN_UNITS) if complete else _PAWN_UNITS
    weakness = 120 - 2 * level
    pushed = [
        score + (weakness * (best - score) + spread * rng.randrange(weakness)) // 128
        for score in scores
    ]
    # As in Stockfish, the later line wins a tie.
    return lines[max(range(len(lines)), key=lambda index: (pushed[index], index))].move


def _internal_units(score: int) -> int:
    if abs(score) > MATE // 2:
        return _MATE_UNITS if score > 0 else -_MATE_UNITS
    return round(score * _UNITS_PER_CENTIPAWN)


def expert_move(engine: Engine, game: ChessGame) -> str:
    return engine.search(game.uci_position(), EXPERT_NODES)[0].move


def judge_move(engine: Engine, game: ChessGame, move: str) -> dict[str, float]:
    reference = expert_move(engine, game)
    loss, optimal = 0, True
    if move != reference:
        # Each move gets a search of its own, so that both are seen to a like depth.
        best, played = (
            engine.search(game.uci_position(), EXPERT_NODES, only=each)[0].score
            for each in (reference, move)
        )
        loss, optimal = max(_clamp(best) - _clamp(played), 0), played >= best
    return {
        "centipawn_loss": float(loss),
        "optimal": float(optimal),
        "blunder": float(loss >= BLUNDER),
    }


def _clamp(score: int) -> int:
    return min(max(score, -CLAMP), CLAMP)

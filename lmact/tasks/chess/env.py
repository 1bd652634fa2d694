"""An episode of chess. The agent is the side to move at the start."""

import random
from collections.abc import Mapping

import chess

from lmact.core import Pixels
from lmact.errors import LmactError
from lmact.tasks.chess import players
from lmact.tasks.chess.drawing import draw
from lmact.tasks.chess.game import ChessGame
from lmact.tasks.chess.notation import LegalMoves
from lmact.tasks.env import TaskEnv


def render(game: ChessGame, modality: str) -> str | Pixels:
    if modality == "fen":
        return game.fen()
    if modality == "pgn":
        return game.pgn()
    return draw(game.board) if modality == "image" else str(game.board)


class ChessEnv(TaskEnv):
    forfeit_reward = -1.0
    _game: ChessGame

    def begin(self, start: str) -> None:
        game = ChessGame(start)
        if game.outcome() is not None:
            raise LmactError(f"This game of chess is already over: {start[-200:]}")
        self._game = game

    def accepts(self, action: str) -> bool:
        return self._game.move_named(action) is not None

    def act(self, action: str) -> tuple[float, bool]:
        game = self._game
        agent = game.board.turn
        game.board.push_san(action)
        outcome = game.outcome()
        if outcome is None:
            game.board.push(self._reply())
            outcome = game.outcome()
        if outcome is None or outcome.winner is None:
            return 0.0, outcome is not None
        return (1.0 if outcome.winner == agent else -1.0), True

    def _reply(self) -> chess.Move:
        task, game = self.task, self._game
        if len(self.replies) < len(self.scripted_replies):
            reply = self.scripted_replies[len(self.replies)]
        # Without random moves nothing may be drawn here, or the engine's choices would change.
        elif task.random_moves and self.rng.random() < task.random_moves:
            reply = self.rng.choice(sorted(move.uci() for move in game.board.legal_moves))
        else:
            reply = players.opponent_move(
                task.engine, game, task.level, task.opponent_nodes, self.rng
            )
        try:
            move = game.board.parse_uci(reply)
        except ValueError:
            move = chess.Move.null()
        if not move:
            raise LmactError(
                f"The opponent's reply {reply!r} is no legal move in {game.fen()}. If it comes "
                f"from a pool, make that again: lmact demos task={task.name}"
            )
        self.replies.append(reply)
        return move

    def observe(self) -> str | Pixels:
        return render(self._game, self.modality)

    def legal_actions(self) -> LegalMoves:
        return LegalMoves(self._game.legal_names(), self._game.board)

    def expert_action(self, rng: random.Random) -> str:
        move = players.expert_move(self.task.engine, self._game)
        return self._game.board.san(chess.Move.from_uci(move))

    def judge(self, action: str) -> Mapping[str, float]:
        move = self._game.move_named(action)
        return {} if move is None else players.judge_move(self.task.engine, self._game, move.uci())

"""A game of chess: its rules, from python-chess, and its text forms."""

import io
import re
from functools import lru_cache

import chess
import chess.pgn

from lmact.errors import LmactError

SAN = re.compile(
    r"(?:O-O(?:-O)?|[KQRBN][a-h]?[1-8]?x?[a-h][1-8]|(?:[a-h]x)?[a-h][1-8](?:=[QRBN])?)[+#]?"
)
_FEN = re.compile(r"(?:\w+/){7}\w+ [wb] .*")
_PGN_NOTES = re.compile(r"\{[^}]*\}|^\s*\[.*|;.*", re.MULTILINE)
_LONGEST_START = 100_000
# A position comes a third time after 8 quiet half-moves, and can be claimed one earlier.
_QUIET_MOVES_FOR_A_CLAIM = 7


class _StrictBuilder(chess.pgn.GameBuilder[chess.pgn.Game]):
    def handle_error(self, error: Exception) -> None:
        raise error


def _read(start: str) -> chess.pgn.Game:
    text = start.lstrip("\ufeff").strip()
    if len(text) > _LONGEST_START:
        raise ValueError(f"it has over {_LONGEST_START:,} characters")
    if _FEN.fullmatch(text):
        text = f'[FEN "{text}"]\n[SetUp "1"]\n\n*'
    # python-chess passes over what it does not recognise.
    unread = SAN.sub(" ", _PGN_NOTES.sub(" ", text))
    if stray := re.search(r"[^\s\d.*/()!?$-]+", unread):
        raise ValueError(f"{stray[0][:20]!r} is no move")
    record = chess.pgn.read_game(io.StringIO(text), Visitor=_StrictBuilder)
    if record is None:
        raise ValueError("it is empty")
    board = record.board()
    if board.chess960 or type(board) is not chess.Board or not board.is_valid():
        raise ValueError("standard chess has no such position")
    if not all(record.mainline_moves()):
        raise ValueError("it has a null move")
    return record


class ChessGame:
    def __init__(self, start: str) -> None:
        """Reads a PGN, with or without its tags, or a FEN. Comments and variations are dropped."""
        try:
            record = _read(start)
        except ValueError as error:
            raise LmactError(
                f"A chess start is a PGN such as '1. e4 e5', or a FEN. {start[:80]!r} is neither: "
                f"{error}."
            ) from None
        self.board = record.board()
        self._root = self.board.fen()
        self._tags = "".join(f'[{name} "{value}"]\n' for name, value in record.headers.items())
        self._result = record.headers["Result"]
        # SAN is costly, so the record catches up with the board only when it is asked for.
        self._recorded = record.board()
        self._movetext = ""
        for move in record.mainline_moves():
            self.board.push(move)

    def move_named(self, san: str) -> chess.Move | None:
        """The legal move that python-chess writes in exactly this way."""
        if not SAN.fullmatch(san):
            return None
        try:
            move = self.board.parse_san(san)
        except ValueError:
            return None
        return move if self.board.san(move) == san else None

    def legal_names(self) -> list[str]:
        return sorted(map(self.board.san, self.board.legal_moves))

    def outcome(self) -> chess.Outcome | None:
        """A draw that could be claimed ends the game."""
        return self.board.outcome(claim_draw=self.board.halfmove_clock >= _QUIET_MOVES_FOR_A_CLAIM)

    def uci_position(self) -> str:
        return f"fen {self._root} moves {' '.join(move.uci() for move in self.board.move_stack)}"

    def fen(self) -> str:
        # The square behind a double step is named even if no pawn can capture there.
        return self.board.fen(en_passant="fen")

    def pgn(self) -> str:
        board = self._recorded
        for move in self.board.move_stack[len(board.move_stack) :]:
            if board.turn == chess.WHITE:
                self._movetext += f"{board.fullmove_number}. "
            elif not self._movetext:
                self._movetext += f"{board.fullmove_number}... "
            self._movetext += f"{board.san_and_push(move)} "
        return f"{self._tags}\n{self._movetext}{self._result}"


def final_fen(pgn: str) -> str:
    """Where a PGN observation ends. Quick for a game that extends one seen lately."""
    setup = re.search(r'^\[FEN "(.*)"\]', pgn, re.MULTILINE)
    fen = setup[1] if setup else chess.STARTING_FEN
    try:
        for san in SAN.findall(_PGN_NOTES.sub(" ", pgn)):
            fen = _fen_after(fen, san)
    except ValueError:
        return ChessGame(pgn).fen()
    return fen


@lru_cache(maxsize=16_384)
def _fen_after(fen: str, san: str) -> str:
    board = chess.Board(fen)
    board.push_san(san)
    return board.fen(en_passant="fen")

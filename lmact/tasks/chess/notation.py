"""The legal moves, and the other ways in which people write them."""

import re
from collections.abc import Iterable

import chess

from lmact.tasks.actions import ListedActions

_FIGURINES = str.maketrans("♔♕♖♗♘♚♛♜♝♞", "KQRBN" * 2, "♙♟")
_NUMBER_AND_COMMENTS = re.compile(r"^\d*\s?(?:\.{1,3}|…)\s*|(?:\s?e\.p\.?)?[+#!?]*$")
_CASTLING = re.compile(r"[o0]-?[o0](?P<long>-?[o0])?")
_PATH = (
    r"(?P<file>[a-h])?(?P<rank>[1-8])?(?:(?P<takes>[x:])|[- ])?(?P<to>[a-h][1-8])"
    r"(?:=?(?P<promotion>[qrbn]))?"
)
_WITH_PIECE, _WITHOUT_PIECE = re.compile(f"(?P<piece>[kqrbnp]){_PATH}"), re.compile(_PATH)


class LegalMoves(ListedActions):
    """Standard algebraic names. Coordinates, long algebraic and looser spellings have meanings."""

    def __init__(self, names: Iterable[str], board: chess.Board) -> None:
        super().__init__(names)
        self._board = board.copy(stack=False)

    def meanings(self, text: str) -> set[str]:
        text = _NUMBER_AND_COMMENTS.sub("", text.translate(_FIGURINES))
        board, lower = self._board, text.lower()
        if castling := _CASTLING.fullmatch(lower):
            is_it = board.is_queenside_castling if castling["long"] else board.is_kingside_castling
            return {board.san(move) for move in board.legal_moves if is_it(move)}
        piece, bare = _WITH_PIECE.fullmatch(lower), _WITHOUT_PIECE.fullmatch(lower)
        # Both match only if the first letter is a B, which is a bishop or a file. A move that is
        # illegal as it is written must not become another piece's.
        if piece and bare and not text.isupper():
            if text[0] == "B":
                return self._matching(piece)
            # b3c4 and bxc4 start on the b-file. bc4 may not, so it is read only without a doubt.
            is_proper = bare["rank"] or bare["takes"]
            if (bare["rank"] or bare["to"][0] in "ac") and (is_proper or not self._matching(bare)):
                return self._matching(bare)
        return {name for found in (piece, bare) if found for name in self._matching(found)}

    def _matching(self, found: re.Match[str]) -> set[str]:
        board, said = self._board, found.groupdict()
        # Without a letter, a whole square may hold any piece, and anything less is a pawn.
        piece = said.get("piece") or (None if said["file"] and said["rank"] else "p")
        file = said["file"] or (said["to"][0] if piece == "p" else None)
        return {
            board.san(move)
            for move in board.legal_moves
            if (uci := move.uci())[2:] == said["to"] + (said["promotion"] or "")
            and file in (None, uci[0])
            and said["rank"] in (None, uci[1])
            and piece in (None, str(board.piece_at(move.from_square)).lower())
            and (board.is_capture(move) or not said["takes"])
        }

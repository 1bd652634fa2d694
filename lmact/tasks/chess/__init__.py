"""Chess against Stockfish, from the openings of the Encyclopaedia of Chess Openings."""

from lmact.tasks.chess.task import Chess

__all__ = ["Chess"]

"""Crosswords, generated from the shipped clues or from a user's own."""

from lmact.tasks.crossword.task import Crossword

__all__ = ["Crossword"]

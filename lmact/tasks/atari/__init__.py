"""Phoenix, and every other game of the Arcade Learning Environment."""

from lmact.tasks.atari.task import Atari

__all__ = ["Atari"]

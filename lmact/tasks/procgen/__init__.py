"""The 16 Procgen games, on envpool."""

from lmact.tasks.procgen.task import Procgen

__all__ = ["Procgen"]

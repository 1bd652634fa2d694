"""DM Control's cheetah-run."""

from lmact.tasks.cheetah.task import Cheetah

__all__ = ["Cheetah"]

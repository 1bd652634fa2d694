"""Answer cues by a hidden rule."""

from lmact.tasks.cue.task import Cue

__all__ = ["Cue"]

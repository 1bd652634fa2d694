"""Zork I on a real Z-machine, and LookALike's plan-error experiment."""

from lmact.tasks.zork.plan import ZorkPlan
from lmact.tasks.zork.task import Zork

__all__ = ["Zork", "ZorkPlan"]

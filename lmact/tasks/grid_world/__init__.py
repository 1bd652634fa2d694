"""A walled grid in which the player must reach the target."""

from lmact.tasks.grid_world.task import GridWorld

__all__ = ["GridWorld"]

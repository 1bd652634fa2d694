"""Any Gymnasium environment with `Discrete` or `Box` actions."""

from lmact.tasks.gym.task import Gym

__all__ = ["Gym"]

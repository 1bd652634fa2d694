"""The BabyAI levels, on minigrid."""

from lmact.tasks.babyai.task import BabyAI

__all__ = ["BabyAI"]

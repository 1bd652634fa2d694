"""LookALike's plan-error experiment as a task of one step, whose action is a whole plan."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, ClassVar

from annotated_types import Ge, Le

from lmact.errors import LmactError
from lmact.tasks.base import Layout, Task
from lmact.tasks.env import TaskEnv
from lmact.tasks.zork.commands import LOOK, read_walkthrough, require_jericho
from lmact.tasks.zork.plan_errors import PlanErrors, count_errors, is_movement, read_plan


class _Plans:
    def __contains__(self, action: object, /) -> bool:
        return isinstance(action, str)

    def sample(self, rng: random.Random) -> str:
        return LOOK

    def listed(self) -> None:
        return None

    def describe(self) -> str:
        return "commands, one to a line"


class ZorkPlanEnv(TaskEnv):
    task: "ZorkPlan"

    def begin(self, start: str) -> None:
        pass

    def act(self, action: str) -> tuple[float, bool]:
        return -self._errors(action).total, True

    def observe(self) -> str:
        return self.task.brief.strip()

    def legal_actions(self) -> _Plans:
        return _Plans()

    def judge(self, action: str) -> Mapping[str, float]:
        errors, expert = self._errors(action), self.task.expert_plan
        moves = sum(map(is_movement, expert))
        return {
            "movement_errors": errors.movement,
            "other_errors": errors.other,
            "expert_movement_commands": moves,
            "expert_other_commands": len(expert) - moves,
            "planned_commands": len(read_plan(action)),
        }

    def _errors(self, plan: str) -> PlanErrors:
        return count_errors(read_plan(plan), self.task.expert_plan)


@dataclass(frozen=True, kw_only=True)
class ZorkPlan(Task):
    name: str = "zork_plan"
    # All that the model is told: some of the rules, and what the plan must achieve.
    brief: str
    # How many of the expert's commands the plan is compared with.
    commands: Annotated[int, Ge(1), Le(1000)] = 42
    # A file of the expert's commands, one to a line in UTF-8. By default it is Jericho's for Zork
    # I.
    walkthrough: Path | None = None

    modalities: ClassVar[Mapping[str, Layout]] = {"text": "block"}
    lists_actions = False
    one_line_actions = False
    # A demonstration would be the answer.
    has_expert = False
    max_steps = 1

    def make_env(self, modality: str, max_steps: int) -> ZorkPlanEnv:
        return ZorkPlanEnv(self, modality, max_steps)

    def evaluation_starts(self) -> Sequence[str]:
        return ["brief"]

    def pool_starts(self) -> Sequence[str]:
        return []

    def check(self) -> None:
        if self.walkthrough is None:
            require_jericho(self.name)
        if (length := len(self.expert_plan)) < self.commands:
            raise LmactError(f"The walkthrough has only {length} commands. Lower task.commands.")

    def well_formed(self, action: str) -> bool:
        return True

    @cached_property
    def expert_plan(self) -> Sequence[str]:
        return read_plan("\n".join(read_walkthrough(self.walkthrough)))[: self.commands]

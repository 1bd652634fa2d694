"""A teacher's episodes as training data: the prompts that a model would get, and the actions."""

from contextlib import closing
from dataclasses import dataclass, replace

from lmact.core import Prompt, Reply, Request
from lmact.errors import ImpossibleSetting
from lmact.policies.base import Decision, Policy, Turn
from lmact.policies.checks import check_request, checked_actor
from lmact.policies.method import AGENT
from lmact.prompts.builder import PromptBuilder
from lmact.run.rollout import Rollout, with_prepared_policy
from lmact.run.spec import RunSpec
from lmact.run.stopping import run_to_end


@dataclass(frozen=True, kw_only=True)
class TaughtStep:
    prompt: Prompt
    # What was played, under the name that the prompt knows.
    action: str
    # Whether the teacher's own action was illegal, so that `action` is a random one.
    illegal: bool
    reward: float
    trial: int


class Teaching:
    """Has `teacher` play a run's episodes, and notes what the run's method would have asked.

    Neither the teacher nor the method may call a model of its own.
    """

    def __init__(self, spec: RunSpec, teacher: Policy) -> None:
        check_single_model(spec)
        if teacher.models():
            raise ImpossibleSetting(f"the teacher {teacher.name} would have to call a model")
        taught = replace(spec, policy=teacher)
        taught.check()
        self._spec, self._teacher = with_prepared_policy(spec), with_prepared_policy(taught).policy
        self._prompts: PromptBuilder = spec.prompt_builder()

    def episode(self, number: int) -> list[TaughtStep]:
        """Any number from 0 up. The same number always gives the same steps."""
        return run_to_end(self._play(number))

    async def _play(self, number: int) -> list[TaughtStep]:
        asked: list[Request] = []
        decision = Decision(action="")

        async def ask(role: str, request: Request, *, shared: bool = False) -> Reply:
            check_request(role, request, (AGENT,))
            asked.append(request)
            return Reply(text=decision.action)

        async def act(turn: Turn) -> Decision:
            nonlocal decision
            decision = await teach(turn)
            await learn(turn)
            return decision

        steps, trial = [], 0
        with closing(Rollout(self._spec, number, prompts=self._prompts)) as rollout:
            shown = self._spec.demonstrations(number)
            learn = rollout.actor(ask, shown)
            teach = checked_actor(self._teacher, rollout.briefing(demonstrations=shown))
            async for _, _, outcome in rollout.run(act):
                # A step's last request is the one for its action.
                steps += [
                    TaughtStep(
                        prompt=request.prompt,
                        action=rollout.env.shown(outcome.action),
                        illegal=outcome.illegal is not None,
                        reward=outcome.reward,
                        trial=trial,
                    )
                    for request in asked[-1:]
                ]
                asked.clear()
                if outcome.next_start is not None:
                    trial += 1
        return steps


def check_single_model(spec: RunSpec) -> None:
    """Raises `ImpossibleSetting` unless all the run's requests go to the model that plays."""
    if spec.method is None:
        raise ImpossibleSetting(f"model={spec.policy.name} is no language model and gets no prompt")
    if spec.prompt.answer == "tool":
        raise ImpossibleSetting("replies are text here, and no tool call; set prompt.answer=text")
    if others := sorted(spec.method.models().keys() - {AGENT}):
        raise ImpossibleSetting(
            f"method={spec.method.preset} needs a model of its own, as its {others[0]}"
        )

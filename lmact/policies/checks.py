"""Errors that name the cause when a policy hands over something of the wrong type."""

import inspect
from collections.abc import Collection, Mapping

from lmact.core import Image, Passage, Prompt, Request
from lmact.errors import LmactError
from lmact.models.base import Model
from lmact.policies.base import Actor, Briefing, Decision, Policy, Turn


def checked_models(policy: Policy) -> Mapping[str, Model]:
    models: object = policy.models()
    if not (isinstance(models, Mapping) and all(isinstance(m, Model) for m in models.values())):
        raise LmactError(
            f"{type(policy).__name__}.models() must return a dict from each role to an "
            f"lmact.Model, not {_shown(models)}."
        )
    return models


def checked_actor(policy: Policy, briefing: Briefing) -> Actor:
    """Begins an episode. Without `prompt.past_trials` each trial gets a new actor."""
    act = _checked_actor(policy, briefing)
    if briefing.prompts.settings.past_trials:
        return act
    fresh = True

    async def forgetful(turn: Turn) -> Decision:
        nonlocal act, fresh
        if not (fresh or turn.history):
            act = _checked_actor(policy, briefing)
        fresh = False
        return await act(turn)

    return forgetful


def _checked_actor(policy: Policy, briefing: Briefing) -> Actor:
    act, name = policy.begin(briefing), type(policy).__name__
    shape = f"{name}.begin must be a plain `def` that returns an `async def act(turn)`"
    if not callable(act):
        if inspect.iscoroutine(act):
            act.close()
        raise LmactError(f"{shape}, not {_shown(act)}.")

    async def checked(turn: Turn) -> Decision:
        if not inspect.isawaitable(pending := act(turn)):
            raise LmactError(f"{shape}, and its function is not async.")
        if not isinstance(decision := await pending, Decision):
            raise LmactError(
                f"Each step of {name} must return an lmact.Decision, not {_shown(decision)}."
            )
        if not isinstance(decision.action, str):
            raise LmactError(f"A policy's action must be text, not {_shown(decision.action)}.")
        return decision

    return checked


def check_request(role: object, request: object, roles: Collection[str]) -> None:
    if not (isinstance(role, str) and role in roles):
        raise LmactError(
            f"briefing.ask was given the role {_shown(role)}, and the policy's models() has "
            f"{', '.join(map(repr, roles)) or 'none'}."
        )
    remedy = "Build one with Method.request(...) or lmact.Request.of(text)."
    if not isinstance(request, Request):
        raise LmactError(f"briefing.ask takes an lmact.Request, not {_shown(request)}. {remedy}")
    if not isinstance(prompt := request.prompt, Prompt):
        raise LmactError(f"A request's prompt is an lmact.Prompt, not {_shown(prompt)}. {remedy}")
    for each in prompt.passages():
        if not isinstance(each, Passage):
            raise LmactError(f"A prompt holds each text as an lmact.Passage, not {_shown(each)}.")
        # Once it has a digest it has been checked, and a long prompt is sent at every step.
        for part in () if "digest" in vars(each) else each.parts:
            if not isinstance(part, str | Image):
                raise LmactError(f"A prompt's parts are text and images, not {_shown(part)}.")


def _shown(value: object) -> str:
    return f"{value!r:.60}"

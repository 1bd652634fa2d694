"""The tool of `prompt.answer=tool`, and the reading of its calls."""

import json
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

from lmact.core import ToolCall, ToolDefinition

TOOL = "act"
ToolFault: TypeAlias = Literal["no_call", "several_calls", "bad_arguments"]
FAULTS: dict[ToolFault, str] = {
    "no_call": f"The reply did not call the tool {TOOL}.",
    "several_calls": "The reply made more than one tool call.",
    "bad_arguments": "The call's arguments are not JSON with the action as a string.",
}


def define_tool(wording: Mapping[str, str], *, with_reasoning: bool) -> ToolDefinition:
    """It lists no legal actions, since a definition that changed would void every cache."""
    names = ("reasoning", "action") if with_reasoning else ("action",)
    strings = {name: {"type": "string", "description": wording[f"tool_{name}"]} for name in names}
    schema = {"type": "object", "properties": strings, "required": names}
    return ToolDefinition(
        json.dumps({"name": TOOL, "description": wording["tool"], "parameters": schema})
    )


def read_calls(calls: Sequence[ToolCall]) -> tuple[str, ToolFault | None]:
    """The action of a reply's one call, or why there is none."""
    if len(calls) > 1:
        return "", "several_calls"
    if not calls or calls[0].name != TOOL:
        return "", "no_call"
    try:
        action = json.loads(calls[0].arguments)["action"]
        # JSON can carry half of a character, which could not be printed.
        return action.encode().decode(), None
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return "", "bad_arguments"


def calling(action: str) -> ToolCall:
    return ToolCall(id="call", name=TOOL, arguments=json.dumps({"action": action}))

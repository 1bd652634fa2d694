"""The templates in conf/prompt/lookalike/, and the text that players and coach share."""

from collections.abc import Iterable, Mapping

from lmact.core import Part
from lmact.errors import LmactError
from lmact.prompts.templates import fill, require_slots
from lmact.tasks.base import Task

SLOTS: Mapping[str, tuple[str, ...]] = {
    "rules": ("rules",),
    "terms": ("terms",),
    "player": (),
    "memory": (),
    "situation": (),
    "proposed": ("action",),
    "judged": ("action", "verdict"),
    "watch": (),
    "demonstrations": (),
    "video": (),
    "frame": ("frame",),
    "transcript": ("transcript",),
    "ask_outline": (),
    "coach": (),
    "outline": ("outline",),
    "judge_situation": ("observation",),
    "judge_legal_actions": ("actions",),
    "proposal": ("number", "action"),
    "ask_verdicts": ("proposals",),
    "verdict_marker": (),
    "describe": (),
    "ask_description": ("frame",),
}
WITHOUT_COACH = ("rules", "terms", "player", "memory", "situation", "proposed")


def check_wording(wording: Mapping[str, str], needed: Iterable[str]) -> None:
    if unknown := wording.keys() - SLOTS.keys():
        raise LmactError(
            f"Unknown key 'model.wording.{min(unknown)}'. The templates are: {', '.join(SLOTS)}."
        )
    for key in needed:
        if key not in wording or (key == "verdict_marker" and not wording[key].strip()):
            raise LmactError(f"LookALike's wording lacks model.wording.{key}. Add it.")
        require_slots(f"model.wording.{key}", wording[key], *SLOTS[key])


def how_to_play(task: Task, wording: Mapping[str, str]) -> list[Part]:
    parts = fill(wording["rules"], rules=task.rules) if task.rules else []
    if task.fixed_actions:
        parts += fill(wording["terms"], terms=", ".join(task.fixed_actions))
    return parts


def shorten(text: str, limit: int) -> str:
    """What one model wrote must not overflow another's context."""
    return text if len(text) <= limit else text[: max(limit - 3, 0)] + "..."

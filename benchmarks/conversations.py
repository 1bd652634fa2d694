"""What a conversation's input costs against the caching floor, by the loopback provider's bill."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from itertools import product

import lmact
from benchmarks.measuring import Row
from tests.support.provider import Answer, Provider
from tests.support.provider_billing import floor_input_cost

_ACTIONS = {"cheetah": "[0, 0, 0, 0, 0, 0]", "grid_world": "up", "phoenix": "fire"}
_THINKING_TOKENS = 500


def conversations(tasks: Sequence[str] = ("grid_world", "cheetah")) -> Iterator[Row]:
    settings = product(tasks, ("gpt", "claude-sonnet"), ("text", "tool"), (0, 1, 16))
    for task, model, answer, shots in settings:
        setting = f"task={task} model={model} prompt.answer={answer} shots={shots}"
        provider = _play(setting, _ACTIONS.get(task, "?"), as_call=answer == "tool")
        paid, floor = provider.accounts.input_usd, floor_input_cost(provider.seen)
        figure = f"{paid / floor:.3f}x (${paid:.3f} in {provider.count} requests)"
        yield Row(f"input of a conversation, {setting}", figure, "1.1x", paid <= 1.1 * floor)


def _play(setting: str, action: str, *, as_call: bool) -> Provider:
    answer = Answer(
        text="" if as_call else action,
        calls=(("act", json.dumps({"action": action})),) if as_call else (),
        reasoning_tokens=_THINKING_TOKENS,
    )
    fixed = "prompt.layout=conversation episodes=1 diagnose=false wandb.mode=disabled"
    with tempfile.TemporaryDirectory() as folder, Provider(answer) as provider:
        where = f"output_dir={folder} model.api_base={provider.url}"
        run = lmact.evaluate(f"{setting} {fixed} {where}".split())
    if run["status"] != "complete":
        raise SystemExit(f"{setting}: {run['reason']}")
    return provider

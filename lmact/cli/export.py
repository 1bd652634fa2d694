"""`lmact export`: writes what lmact holds in forms that other tools read."""

import json
import logging
from argparse import Namespace
from dataclasses import replace
from typing import Any

from lmact.cli.progress import progress_bar
from lmact.cli.terminal import say
from lmact.core import Part, Prompt
from lmact.errors import LmactError
from lmact.launch.arguments import parse_arguments
from lmact.launch.checking import explaining_the_cache, make_job
from lmact.launch.grid import JobConfig, expand
from lmact.launch.settings import Settings, read_settings
from lmact.policies.baselines import Nearest
from lmact.policies.finetune import Finetune
from lmact.run.finetuning import SHARED_STARTS, check_examples, training_examples
from lmact.system import replacing

_log = logging.getLogger(__name__)
# Every chat model is shown the same messages, so any of them stands for all. It is never called.
_DEFAULTS = ("method=finetune", "model=gpt")


def demos(options: Namespace) -> int:
    """The examples that `method=finetune` trains a chat model on, one to a line."""
    config, settings = _only_setting(options.overrides)
    if options.out.is_dir():
        raise LmactError(f"--out {options.out} is a folder. Name a file, such as demos.jsonl.")
    try:
        with explaining_the_cache(), progress_bar() as bar:
            settings.task.check()
            # What local training cannot do, such as images, is no limit here.
            job = make_job(config, replace(settings, policy=Nearest(name="export")), bar)
            if job.skipped:
                raise LmactError(f"Nothing to export: {job.skipped}.")
            spec = replace(job.spec, policy=settings.policy)
            check_examples(spec)
            if spec.pool.evaluation_starts():
                _log.warning("Do not evaluate with this pool: %s.", SHARED_STARTS)
            total = sum(map(spec.pool.length, spec.sampler.draw(0, spec.shots)))
            count = 0
            with replacing(options.out) as draft, draft.open("w", encoding="utf-8") as file:
                for count, (prompt, action) in enumerate(training_examples(spec), 1):
                    messages = _messages(prompt, action, blocks=spec.modality == "image")
                    file.write(json.dumps({"messages": messages}) + "\n")
                    bar("writing the examples", count, total)
    finally:
        settings.task.shut_down()
    say(f"Wrote the {count:,} steps of {spec.shots:,} demonstrations to {options.out}")
    return 0


def _only_setting(overrides: list[str]) -> tuple[JobConfig, Settings]:
    if not {"task", "shots"} <= parse_arguments(overrides).overrides.keys():
        raise LmactError(
            "Name the task and the shots, as in: lmact export demos task=chess shots=64 "
            "--out demos.jsonl"
        )
    config, *others = expand(parse_arguments([*_DEFAULTS, *overrides]))
    if others:
        raise LmactError(f"These overrides make {len(others) + 1} settings, and a file holds one.")
    settings = read_settings(config.values)
    if not isinstance(settings.policy, Finetune) or settings.policy.model.needs_transcript:
        raise LmactError(
            "The export is what method=finetune shows a chat model. Leave out model= and method=."
        )
    if not settings.options.shots:
        raise LmactError("shots=0 has no demonstrations to export.")
    return config, settings


def _messages(prompt: Prompt, action: str, *, blocks: bool) -> list[dict[str, Any]]:
    """With images all content is in `blocks`, since a table's column takes one type."""
    turns = prompt.turns()
    turns.append(("assistant", [action]))
    return [
        {"role": role, "content": list(map(_block, parts)) if blocks else "".join(map(str, parts))}
        for role, parts in turns
    ]


def _block(part: Part) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{part.base64}"}}

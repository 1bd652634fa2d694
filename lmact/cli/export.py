"""`lmact export`: writes what lmact holds in forms that other tools read."""

import json
import logging
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lmact.config.arguments import parse_arguments
from lmact.config.grid import expand
from lmact.config.presets import Presets
from lmact.config.training import read_settings
from lmact.core import AssistantText, Passage, Prompt
from lmact.errors import LmactError, missing_extra
from lmact.launch.preparing import playable
from lmact.launch.training import opened
from lmact.policies.baselines import Nearest
from lmact.results.loading import read_results
from lmact.run.finetuning import SHARED_STARTS, check_examples, training_examples
from lmact.run.spec import RunSpec
from lmact.system import replacing
from lmact.terminal.output import complain, say
from lmact.terminal.progress import progress_bar

_log = logging.getLogger(__name__)
# Every chat model is shown the same messages, so any of them stands for all. It is never called.
_ANY_CHAT_MODEL = "model=gpt"
_WHAT_TO_NAME = (
    "Name the task and the shots or a teacher, as in: lmact export demos task=chess shots=64 "
    "--out demos.jsonl"
)


def demos(options: Namespace) -> int:
    """What `lmact train` or `method=finetune` trains on, one step to a line."""
    if options.out.is_dir():
        raise LmactError(f"--out {options.out} is a folder. Name a file, such as demos.jsonl.")
    given = parse_arguments(options.overrides).overrides
    if not {"task", "teacher"} & given.keys():
        raise LmactError(_WHAT_TO_NAME)
    if _is_taught(options.overrides):
        return _teachers_episodes(options)
    return _demonstrations(options)


def _is_taught(overrides: list[str]) -> bool:
    """Whether a teacher is named, or needed since fine-tuning has no examples for the setting."""
    given = parse_arguments(overrides).overrides
    if any(key.partition(".")[0] == "teacher" for key in given):
        return True
    arguments = parse_arguments(overrides)
    arguments.overrides = {k: v for k, v in given.items() if not k.startswith(("method", "model"))}
    return any(spec.task.has_hidden_rule or spec.trials > 1 for spec in expand(Presets(arguments)))


def _teachers_episodes(options: Namespace) -> int:
    settings = read_settings(parse_arguments([_ANY_CHAT_MODEL, *options.overrides]))
    steps = episodes = 0
    with progress_bar() as bar, opened(settings, bar) as ready, _writing(options.out) as write:
        total = sum(each.spec.episodes for each in ready)
        for setting in ready:
            for _, labels in setting.episodes(setting.spec.episodes):
                for label in labels:
                    write(setting.spec, label.prompt, label.action)
                steps, episodes = steps + len(labels), episodes + 1
                bar("writing the episodes", episodes, total)
    say(f"Wrote the {steps:,} steps of {episodes:,} episodes to {options.out}")
    return 0


def _demonstrations(options: Namespace) -> int:
    asked = _only_setting(options.overrides)
    # What local training cannot do, such as images, is no limit here.
    with progress_bar() as bar, playable(replace(asked, policy=Nearest()), bar) as settled:
        spec = replace(settled, policy=asked.policy)
        check_examples(spec)
        if spec.pool.evaluation_starts():
            _log.warning("Do not evaluate with this pool: %s.", SHARED_STARTS)
        total = sum(map(spec.pool.length, spec.sampler.draw(0, spec.shots)))
        count = 0
        with _writing(options.out) as write:
            for count, (prompt, action) in enumerate(training_examples(spec), 1):
                write(spec, prompt, action)
                bar("writing the examples", count, total)
    say(f"Wrote the {count:,} steps of {spec.shots:,} demonstrations to {options.out}")
    return 0


@contextmanager
def _writing(path: Path) -> Iterator[Callable[[RunSpec, Prompt, str], None]]:
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:

        def write(spec: RunSpec, prompt: Prompt, action: str) -> None:
            file.write(json.dumps(_row(spec, prompt, action)) + "\n")

        yield write


def _row(spec: RunSpec, prompt: Prompt, action: str) -> dict[str, Any]:
    if spec.method and spec.method.model.needs_transcript:
        if spec.modality == "image":
            raise LmactError("A transcript is exported as text. For images, leave out model=.")
        # Tokenizers join a space to the word after it.
        text = prompt.text().removesuffix(" ")
        return {"prompt": text, "completion": f"{prompt.text()[len(text) :]}{action}\n"}
    answered = replace(prompt, tail=Passage((*prompt.tail.parts, AssistantText(action))))
    # With images all content is in blocks, since a table's column takes one type.
    return {"messages": answered.messages(blocks=spec.modality == "image")}


def steps(options: Namespace) -> int:
    """One row for each step played in the runs at or below a folder."""
    if options.overrides:
        raise LmactError(f"`export steps` takes one folder, and not {options.overrides[0]!r}.")
    if options.out.suffix not in (".parquet", ".pq") or options.out.is_dir():
        raise LmactError(f"--out {options.out} is no Parquet file. Name one, as in steps.parquet.")
    if not find_spec("pyarrow"):
        raise missing_extra("lmact export steps", "parquet")
    from lmact.results.steps import write_steps

    results = read_results(options.directory)
    with progress_bar() as bar:
        rows, left_out = write_steps(results.summaries, options.out, partial(bar, "Writing steps"))
    say(f"Wrote the {rows:,} steps of {len(results.summaries):,} runs to {options.out}")
    if left_out or results.damaged:
        complain("What is named above is missing from the file.")
    return int(bool(left_out or results.damaged))


def _only_setting(overrides: list[str]) -> RunSpec:
    if not {"task", "shots"} <= parse_arguments(overrides).overrides.keys():
        raise LmactError(_WHAT_TO_NAME)
    spec, *others = expand(
        Presets(parse_arguments(["method=finetune", _ANY_CHAT_MODEL, *overrides]))
    )
    if others:
        raise LmactError(f"These overrides make {len(others) + 1} settings, and a file holds one.")
    if not (tuning := spec.policy.fine_tuning) or tuning.model.needs_transcript:
        raise LmactError(
            "Without a teacher, the export is what method=finetune shows a chat model. Leave out "
            "model= and method=, or add teacher=expert."
        )
    if not (spec.shots or spec.most_shots):
        raise LmactError("shots=0 has no demonstrations to export.")
    return spec

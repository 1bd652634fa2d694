"""`lmact export`: writes what lmact holds in forms that other tools read."""

import json
import logging
from argparse import Namespace
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

from lmact.config.arguments import parse_arguments
from lmact.config.grid import expand
from lmact.config.presets import Presets
from lmact.core import AssistantText, Passage
from lmact.errors import LmactError, missing_extra
from lmact.launch.preparing import playable
from lmact.policies.baselines import Nearest
from lmact.results.loading import read_results
from lmact.run.finetuning import SHARED_STARTS, check_examples, training_examples
from lmact.run.spec import RunSpec
from lmact.system import replacing
from lmact.terminal.output import complain, say
from lmact.terminal.progress import progress_bar

_log = logging.getLogger(__name__)
# Every chat model is shown the same messages, so any of them stands for all. It is never called.
_DEFAULTS = ("method=finetune", "model=gpt")


def demos(options: Namespace) -> int:
    """The examples that `method=finetune` trains a chat model on, one to a line."""
    asked = _only_setting(options.overrides)
    if options.out.is_dir():
        raise LmactError(f"--out {options.out} is a folder. Name a file, such as demos.jsonl.")
    # What local training cannot do, such as images, is no limit here.
    with progress_bar() as bar, playable(replace(asked, policy=Nearest()), bar) as settled:
        spec = replace(settled, policy=asked.policy)
        check_examples(spec)
        if spec.pool.evaluation_starts():
            _log.warning("Do not evaluate with this pool: %s.", SHARED_STARTS)
        total = sum(map(spec.pool.length, spec.sampler.draw(0, spec.shots)))
        count = 0
        with replacing(options.out) as draft, draft.open("w", encoding="utf-8") as file:
            for count, (prompt, action) in enumerate(training_examples(spec), 1):
                answered = replace(
                    prompt, tail=Passage((*prompt.tail.parts, AssistantText(action)))
                )
                # With images all content is in blocks, since a table's column takes one type.
                messages = answered.messages(blocks=spec.modality == "image")
                file.write(json.dumps({"messages": messages}) + "\n")
                bar("writing the examples", count, total)
    say(f"Wrote the {count:,} steps of {spec.shots:,} demonstrations to {options.out}")
    return 0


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
        raise LmactError(
            "Name the task and the shots, as in: lmact export demos task=chess shots=64 "
            "--out demos.jsonl"
        )
    spec, *others = expand(Presets(parse_arguments([*_DEFAULTS, *overrides])))
    if others:
        raise LmactError(f"These overrides make {len(others) + 1} settings, and a file holds one.")
    if not (tuning := spec.policy.fine_tuning) or tuning.model.needs_transcript:
        raise LmactError(
            "The export is what method=finetune shows a chat model. Leave out model= and method=."
        )
    if not (spec.shots or spec.most_shots):
        raise LmactError("shots=0 has no demonstrations to export.")
    return spec

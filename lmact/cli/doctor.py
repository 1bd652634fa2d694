"""The commands that look at the installation: `lmact doctor` and `lmact prices`."""

import platform
import shutil
from argparse import Namespace
from typing import Any

from lmact.config.arguments import Arguments
from lmact.config.building import build_target
from lmact.config.presets import Presets
from lmact.errors import LmactError
from lmact.models.api import price_table
from lmact.models.base import Model
from lmact.policies.base import Policy
from lmact.results.labels import flatten
from lmact.system import VERSION
from lmact.tasks.base import Task
from lmact.terminal.output import say


def doctor(options: Namespace) -> int:
    """Presets that wait for a value, such as `model=api` for its id, are passed over."""
    say(f"lmact {VERSION} on Python {platform.python_version()}")
    presets, problems = Presets(Arguments()), {}
    for group in ("task", "model"):
        for name in presets.options(group):
            if "???" not in flatten(node := presets.tree({group: name})[group]).values():
                problems[f"{group}={name}"] = _problem(node, group)
    no_slurm = "sbatch is not on PATH; use a cluster's login node."
    problems["hydra/launcher=slurm"] = "" if shutil.which("sbatch") else no_slurm
    width = max(map(len, problems)) + 2
    for name, problem in problems.items():
        say(f"{'missing' if problem else 'ok':9}{name:{width}}{problem}".rstrip())
    say(
        "For images on vLLM, start it with --interleave-mm-strings, or some chat templates move "
        "them all to the front. For Ollama, raise OLLAMA_CONTEXT_LENGTH."
    )
    say("Whatever is marked ok works without the rest.")
    return 0


def prices(options: Namespace) -> int:
    source = options.update
    table = price_table.current_table() if source is None else price_table.update_table(source)
    age = (price_table.today() - table.date).days
    say(f"Prices are from litellm's table of {table.date}, which is {age} days old.")
    return 0


def _problem(node: dict[str, Any], group: str) -> str:
    try:
        component = build_target(node, group, Task, Model, Policy)
        component.check()
        if isinstance(component, Task):
            component.shut_down()
    except LmactError as error:
        return str(error)
    except ImportError as error:
        return f"{error}. Install lmact again with its dependencies."
    return ""

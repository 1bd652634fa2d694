"""Rebuilds the prompts of a stored step, for `Run.messages` and `lmact show`."""

import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from lmact.config.stored_run import stored_spec
from lmact.core import Prompt
from lmact.errors import LmactError, redact_tree
from lmact.results.folder import DamagedFile, RunFolder
from lmact.results.journal import Journal
from lmact.results.labels import flatten
from lmact.run.replaying import RebuiltStep, rebuild_step
from lmact.run.spec import RunSpec
from lmact.terminal.progress import progress_bar

# A stored model's function is not loaded, so nothing is known of changes to it.
_OF_A_FUNCTION = re.compile(r"\.function\b")


def sent_prompt(
    folder: RunFolder,
    episode: int,
    step: int,
    call: int,
    spec: RunSpec | None,
    overrides: Sequence[str],
) -> Prompt:
    """The prompt of one of a step's calls. Without a `spec`, the stored config gives one."""
    if not any(each.step == step for each in journal_with(folder, episode, step).calls):
        raise LmactError(
            f"No model answered in step {step} of episode {episode}: it has no prompt."
        )
    with ExitStack() as stack:
        if spec:
            stack.callback(spec.task.shut_down)
        else:
            spec = stack.enter_context(
                stored_spec(folder, overrides, stack.enter_context(progress_bar()))
            )
        exchanges = rebuilt_step(spec, folder, episode, step).exchanges
        if exchanges and not -len(exchanges) <= call < len(exchanges):
            raise LmactError(f"Step {step} has no call {call}. Its last is {len(exchanges) - 1}.")
        if not exchanges or any(each.differs for each in exchanges) or not exchanges[call].call:
            raise LmactError(
                f"The prompt of step {step} of episode {episode} cannot be rebuilt with the hash "
                f"that was stored.{changes_since(folder, spec)}"
            )
        return exchanges[call].request.prompt


def rebuilt_step(spec: RunSpec, folder: RunFolder, episode: int, step: int) -> RebuiltStep:
    try:
        return rebuild_step(spec, folder, episode, step)
    except LmactError as error:
        raise LmactError(f"{error}{changes_since(folder, spec)}") from None


def journal_with(folder: RunFolder, episode: int, step: int) -> Journal:
    if (journal := folder.journal(episode)).header is None:
        begun = folder.episodes()
        held = f"{len(begun)}, from {begun[0]} to {begun[-1]}" if begun else "none"
        raise LmactError(f"{folder.path} has no episode {episode}. It has {held}.")
    # The step at which an episode stopped has a prompt too.
    last = len(journal.moves) - journal.finished
    if not 0 <= step <= last:
        raise LmactError(f"Episode {episode} has no step {step}. Its steps are 0 to {last}.")
    return journal


def changes_since(folder: RunFolder, spec: RunSpec) -> str:
    """What is not as it was when the run was played, which may be why it does not replay."""
    with suppress(DamagedFile):
        if summary := folder.read_summary():
            then, now = flatten(summary["identity"]), flatten(redact_tree(spec.identity))
            changes = [
                f"{key} was {then.get(key, 'the default')} and is {now.get(key, 'the default')}"
                for key in sorted(then | now)
                if then.get(key) != now.get(key) and not _OF_A_FUNCTION.search(key)
            ]
            return f" Since the run, {'; '.join(changes)}." if changes else ""
    return ""

"""`lmact show`: one step of a stored run, with its exact prompts."""

import json
import sys
from argparse import Namespace
from dataclasses import asdict

from lmact.config.stored_run import stored_spec
from lmact.results.folder import only_run
from lmact.results.journal import Journal
from lmact.run.replaying import Exchange, RebuiltStep
from lmact.runs.prompts import changes_since, journal_with, rebuilt_step
from lmact.terminal.output import complain, dollars, say
from lmact.terminal.progress import progress_bar

_ENDINGS = {"stop": "", "length": ", cut off", "refusal": ", refused"}


def show(options: Namespace) -> int:
    """The exit status is 1 if the step does not replay as it was recorded."""
    folder, episode, step = only_run(options.folder), options.episode, options.step
    journal = journal_with(folder, episode, step)
    with progress_bar() as bar, stored_spec(folder, options.overrides, bar) as spec:
        rebuilt = rebuilt_step(spec, folder, episode, step)
    if options.json:
        _print_json(journal, episode, step, rebuilt)
    else:
        _print_text(journal, episode, step, rebuilt, spec.trials)
    if rebuilt.problem:
        complain(f"{rebuilt.problem}.{changes_since(folder, spec)}")
    return int(bool(rebuilt.problem))


def _print_text(
    journal: Journal, episode: int, step: int, rebuilt: RebuiltStep, trials: int
) -> None:
    assert rebuilt.turn is not None
    trial = f", in trial {_trial(journal, step)} of {trials}" * (trials > 1)
    say(f"Episode {episode}, step {step}{trial}")
    for before, each in zip([None, *rebuilt.exchanges], rebuilt.exchanges, strict=False):
        request = each.request
        heat = "" if request.temperature is None else f" at temperature {request.temperature:g}"
        say(f"\n--- Prompt of {each.role}{heat}: {_verdict(each)} ---")
        text = request.prompt.text()
        say("(the same as above)" if before and before.request.prompt.text() == text else text)
        if call := each.call:
            tokens = (
                f"{call.usage.get('input', 0):,} tokens in, {call.usage.get('output', 0):,} out"
            )
            bill = "shared by episodes" if call.is_copy else f"{tokens}, {dollars(call.cost_usd)}"
            if call.thought:
                say(f"--- Thought of {each.role} ---\n{call.thought}")
            say(f"--- Reply of {each.role}: {bill}{_ENDINGS[call.finish]} ---\n{call.reply}")
    if not rebuilt.exchanges:
        say(f"\n--- Observation: no model was asked ---\n{rebuilt.turn.observation}")
    if step >= len(journal.moves):
        say("\nThe episode stopped here, before an action was played.")
        return
    move = journal.moves[step]
    say(f"\nAction: {move.action}")
    if move.illegal:
        say(f"It was drawn at random, in place of {move.proposed!r} ({move.illegal}).")
        if error := move.notes.get("error"):
            say(str(error))
        say(f"Legal actions: {rebuilt.legal_actions}")
    elif move.proposed != move.action:
        say(f"The reply was read as {move.proposed!r}.")
    say(f"Reward: {move.reward:g}")


def _trial(journal: Journal, step: int) -> int:
    return 1 + sum(move.next_start is not None for move in journal.moves[:step])


def _verdict(exchange: Exchange) -> str:
    if exchange.call is None:
        return "no reply is stored, so there is no hash to check"
    if exchange.differs:
        return f"NOT what was sent, whose hash is {exchange.call.request}"
    return f"matches the stored hash {exchange.call.request}"


def _print_json(journal: Journal, episode: int, step: int, rebuilt: RebuiltStep) -> None:
    calls = [
        {
            "role": each.role,
            "temperature": each.request.temperature,
            "messages": each.request.prompt.messages(blocks=True),
            **({"tools": tools} if (tools := each.request.prompt.tools()) else {}),
            "hash": each.request.digest,
            "matches": each.call and not each.differs,
            "reply": each.call and each.call.reply,
        }
        for each in rebuilt.exchanges
    ]
    document = {
        "episode": episode,
        "step": step,
        "trial": _trial(journal, step),
        "calls": calls,
        "legal_actions": rebuilt.legal_actions,
        "move": asdict(journal.moves[step]) if step < len(journal.moves) else None,
    }
    sys.stdout.write(json.dumps(document, indent=1) + "\n")

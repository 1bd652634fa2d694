"""A run as scripts and notebooks get it."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lmact.core import Message
from lmact.results.folder import RunFolder
from lmact.results.labels import as_overrides, run_names
from lmact.results.provenance import Provenance, Software, read_provenance
from lmact.runs.display import as_laid_out, facts_table, table
from lmact.runs.episodes import Episode
from lmact.terminal.output import dollars, plain

if TYPE_CHECKING:
    from lmact.run.spec import RunSpec

_MOST_IN_A_REPR = 20


class Run(dict[str, Any]):
    """A run's summary, with the keys of `Summary`, and the way to all else that it stored."""

    def __init__(
        self,
        summary: Mapping[str, Any],
        spec: "RunSpec | None" = None,
        overrides: Sequence[str] = (),
    ) -> None:
        super().__init__(summary)
        # The objects that played it, which may exist only in this process.
        self._spec = spec
        self._overrides = overrides

    @property
    def folder(self) -> Path:
        """Where it is stored."""
        return Path(self["folder"])

    @property
    def command(self) -> str:
        """The command, or the call, that makes this run again."""
        if recorded := self._recorded_command:
            return recorded
        from lmact.config.stored_run import command_from_config

        return command_from_config(self._files)

    @property
    def versions(self) -> dict[str, str]:
        """The versions of lmact, Python and the run's libraries, when it was last played."""
        return self._software.versions

    @property
    def git(self) -> dict[str, Any] | None:
        """The working directory's `commit` and whether it was `dirty`, when it was last played.

        None outside a repository.
        """
        state = self._software.git
        return dict(state) if state else None

    @cached_property
    def episodes(self) -> list[Episode]:
        """Its episodes in order. An incomplete run includes those that are begun but unfinished."""
        numbers = set(self["episode_numbers"])
        if self["status"] == "incomplete":
            numbers |= {number for number in self._files.episodes() if number < self["episodes"]}
        return [Episode(self._files, number) for number in sorted(numbers)]

    def messages(self, episode: int = 0, step: int = 0, *, call: int = -1) -> list[Message]:
        """The exact prompt of a step, as OpenAI-style messages. No model is called.

        `call` chooses among the requests of a step that made several, and is the last by default.
        Raises `LmactError` if the prompt cannot be rebuilt with the hash that was stored.
        """
        from lmact.runs.prompts import sent_prompt

        prompt = sent_prompt(self._files, episode, step, call, self._spec, self._overrides)
        return prompt.messages()

    @property
    def _files(self) -> RunFolder:
        return RunFolder(self.folder)

    @property
    def _provenance(self) -> Provenance:
        return read_provenance(self._files) or Provenance()

    @property
    def _recorded_command(self) -> str:
        return self._spec.source.command if self._spec else self._provenance.command

    @property
    def _software(self) -> Software:
        if recorded := self._provenance.software:
            return recorded[-1]
        version = self.get("lmact_version")
        return Software(versions={"lmact": version} if version else {})

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle leaves out the objects, since a notebook's classes cannot be pickled."""
        return Run, (dict(self), None, self._overrides)

    def __copy__(self) -> "Run":
        return Run(self, self._spec, self._overrides)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Run":
        return Run(copy.deepcopy(dict(self), memo), self._spec, self._overrides)

    def __repr__(self) -> str:
        outcome = [self["status"]] if self["status"] != "complete" else []
        if score := _score(self):
            outcome.append(f"score {score}, n={self['episodes_completed']}")
        return plain(f"<Run {_name(self)}: {', '.join(outcome)}>").plain

    def _repr_html_(self) -> str:
        by_trial = ", ".join(f"{score:.3g}" for score in self.get("trial_scores", ()))
        rows = {
            "status": ": ".join(filter(None, [self["status"], self["reason"]])),
            "score (95% interval)": _score(self),
            "by trial": by_trial if self.get("trials", 1) > 1 else None,
            "baselines": ", ".join(f"{k} {v:.3g}" for k, v in (self["baselines"] or {}).items()),
            "episodes": f"{self['episodes_completed']:,} of {self['episodes']:,}",
            "illegal actions": _illegal(self),
            "calls": f"{self['calls']:,}" if self["calls"] else None,
            "cost": _cost(self),
            "warnings": "\n".join(self["warnings"]),
            "command": self._recorded_command,
            "folder": self["folder"],
        }
        for name in ("warnings", "command", "folder"):
            rows[name] = rows[name] and as_laid_out(rows[name])
        return facts_table({name: value or None for name, value in rows.items()}, _name(self))


class Runs(list[Run]):
    """A list of runs that shows itself as a table."""

    def __repr__(self) -> str:
        lines = [repr(run) for run in self[:_MOST_IN_A_REPR]]
        if len(self) > _MOST_IN_A_REPR:
            lines.append(f"... and {len(self) - _MOST_IN_A_REPR:,} more")
        return "[" + ",\n ".join(lines) + "]"

    def _repr_html_(self) -> str:
        def row(index: int) -> dict[str, object]:
            run = self[index]
            return {
                "": index,
                "run": run.get("label") or _name(run),
                "episodes": run["episodes_completed"],
                "score (95% interval)": _score(run),
                "illegal actions": _illegal(run),
                "cost": _cost(run),
                "status": f"{run['status']}: {run['reason']}" if run["reason"] else None,
                "warnings": len(run["warnings"]) or None,
            }

        return table(range(len(self)), row, "" if self else "No runs")


def _name(run: Run) -> str:
    return " ".join([*run_names([run]), run["modality"], as_overrides(run["variant"])]).rstrip()


def _score(run: Run) -> str | None:
    if run["score_mean"] is None:
        return None
    low, high = run["score_ci95"]
    return f"{run['score_mean']:.3g} ({low:.3g} to {high:.3g})"


def _illegal(run: Run) -> str | None:
    rate = run["illegal_action_rate"]
    return None if rate is None else f"{rate:.1%}"


def _cost(run: Run) -> str | None:
    return dollars(run["cost_usd"]) if run["calls"] else None

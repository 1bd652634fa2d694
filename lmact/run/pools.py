"""Opens the pool that a run's `demos.*` settings name, which may be another run's episodes."""

from dataclasses import replace
from pathlib import Path

from lmact.demos.making import Progress, no_progress
from lmact.demos.pool import Pool
from lmact.demos.sampling import DemoSettings, seed_of_trial
from lmact.demos.scripts import ReplayedPool, Script, scripts_digest
from lmact.demos.sources import open_pool, without_code
from lmact.errors import ImpossibleSetting, LmactError
from lmact.results.folder import RunFolder
from lmact.results.labels import as_overrides
from lmact.results.schema import Summary
from lmact.results.summary import Tally
from lmact.run.spec import RunSpec
from lmact.tasks.base import Task


def open_demonstrations(spec: RunSpec, progress: Progress = no_progress) -> Pool:
    demos, modality = spec.demos, spec.demonstration_modality
    task = replace(spec.task, **demos.task) if demos.task else spec.task
    stored = _stored_run(demos.path) if demos.path else None
    if demos.min_score is not None and not stored:
        raise LmactError("demos.min_score chooses among a run's episodes: give it as demos.path.")
    if not (stored or demos.task):
        return open_pool(task, modality, demos, progress)
    if task.has_hidden_rule:
        raise ImpossibleSetting(
            f"each episode of task={task.name} has its own rule, which the demonstrations of "
            f"{'a stored run' if stored else 'demos.task'} cannot follow"
        )
    task.check()
    task.resolve_modality(modality)
    pool = (
        StoredRunPool(stored, task, modality, demos)
        if stored
        else open_pool(task, modality, demos, progress)
    )
    if not isinstance(pool, ReplayedPool):
        raise ImpossibleSetting("demos.task needs an expert, a pool of lmact's or a stored run")
    # Another setting's pool was not kept apart from this one's evaluation.
    pool.meets_evaluation = (pool.meets_evaluation or bool(demos.task)) and task.holds_starts_apart
    # Scores stay on the scale of the played task's own expert.
    pool.baselines = open_pool(spec.task, spec.modality, DemoSettings(), progress).baselines
    return pool


def _stored_run(path: Path) -> RunFolder | None:
    """None for a pool, an archive or a dataset."""
    if any((path / name).exists() for name in ("summary.json", "episodes")):
        return RunFolder(path)
    if any(any(path.glob(f"{depth}*shot-*/summary.json")) for depth in ("", "*/", "*/*/")):
        raise LmactError(
            f"demos.path={path} is a folder of results. Name one run's folder; `lmact status` "
            "lists them."
        )
    return None


class StoredRunPool(ReplayedPool):
    """The last trial of each good enough episode of a run, with the actions that were executed."""

    def __init__(self, folder: RunFolder, task: Task, modality: str, demos: DemoSettings) -> None:
        if demos.noise or demos.action_map:
            raise LmactError("demos.noise and demos.action_map do not apply to a stored run.")
        summary = _whole_run(folder)
        identity = summary["identity"]
        _check_task(folder, summary, task)
        super().__init__(folder.path, task, modality, identity.get("max_steps") or task.max_steps)
        scores = dict(zip(summary["episode_numbers"], summary["scores"], strict=True))
        least = min(scores.values()) if demos.min_score is None else demos.min_score
        self._scripts = [_script(folder, n, score) for n, score in scores.items() if score >= least]
        if not self._scripts:
            raise LmactError(
                f"No episode of {folder.path} reaches demos.min_score={least:g}. Its best score "
                f"is {max(scores.values()):g}."
            )
        self.digest = scripts_digest(self._scripts)
        self.meets_evaluation = identity.get("split") != "train"
        self.remedy = "The journal was altered, or the engine has changed. Play that run again."

    @property
    def scripts(self) -> list[Script]:
        return self._scripts

    def __len__(self) -> int:
        return len(self._scripts)

    def id(self, index: int) -> str:
        return f"{self._scripts[index].index:05d}"


def _whole_run(folder: RunFolder) -> Summary:
    """Its summary, once the journals have confirmed every score in it."""
    name = f"demos.path={folder.path}"
    try:
        summary = folder.read_summary()
        tally = Tally.read(folder, summary) if summary else Tally()
    except LmactError as error:
        raise LmactError(f"{name} is a damaged run. {error}") from None
    if summary is None:
        raise LmactError(f"{name} is a run without its summary.json. Its command rebuilds that.")
    if summary["status"] != "complete":
        raise LmactError(
            f"{name} is a run that is {summary['status']} ({summary['reason']}). Only a complete "
            "one can give demonstrations."
        )
    for number, score in zip(summary["episode_numbers"], summary["scores"], strict=True):
        if number not in tally.finished or tally.finished[number].score != score:
            raise LmactError(
                f"{name} is a damaged run: the journal of episode {number} is missing, is cut "
                "short or contradicts the summary. Restore it, or give that run's command again."
            )
    if summary["replay"]:
        raise LmactError(f"{name} is a replay control, whose actions were forced. Name another.")
    return summary


def _check_task(folder: RunFolder, summary: Summary, task: Task) -> None:
    played, wanted = without_code(summary["identity"]["task"]), without_code(task.identity())
    # An older version's episodes are good if they replay, as each demonstration must.
    if played | {"version": wanted["version"]} == wanted:
        return
    then, now = (
        as_overrides({"task": each["name"]} | {f"task.{k}": v for k, v in _settings(each).items()})
        for each in (played, wanted)
    )
    same = played["name"] == wanted["name"]
    remedy = "Give its settings as demos.task.*." if same else "Name a run of the same task."
    raise LmactError(f"demos.path={folder.path} was played on {then}, not {now}. {remedy}")


def _settings(identity: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in identity.items() if key not in ("name", "version")}


def _script(folder: RunFolder, episode: int, score: float) -> Script:
    journal = folder.journal(episode)
    assert journal.header
    *earlier, last = journal.trials()
    return Script(
        index=episode,
        start=(earlier[-1][-1].next_start if earlier else journal.header.start) or "",
        seed=seed_of_trial(journal.header.seed, len(earlier)),
        actions=[move.action for move in last],
        replies=[],
        score=score,
    )

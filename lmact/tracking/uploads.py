"""What goes into the W&B run of a job, a sweep or a training. Only the worker imports this."""

import io
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import wandb

from lmact.errors import LmactError
from lmact.results.folder import RunFolder
from lmact.results.metrics import measure_episode
from lmact.results.schema import Summary
from lmact.results.training import read_progress
from lmact.system import TRAINING_RECORD
from lmact.tracking import contents
from lmact.tracking.record import OFFLINE
from lmact.tracking.session import Session
from lmact.tracking.videos import episode_gif

_CHARTS = {
    "score_mean": "score",
    "illegal_action_rate": "illegal-action rate",
    "repeat_action_fraction": "repeat-action fraction",
}


class RunUpload:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._folder = RunFolder(session.folder)
        # The episode in each history row so far.
        self._rows: list[int | None] = []

    def follow(self) -> Iterator[None]:
        """Logs episodes in order as they are stored, pausing whenever the next is not there."""
        summary = self._folder.read_summary()
        if not (self._session.online and summary and summary["status"] == "incomplete"):
            return
        self._open(summary)
        for episode in _others(self._rows):
            while not (journal := self._folder.journal(episode)).finished:
                yield
            self._log(episode, contents.point(measure_episode(journal)))

    def finish(self, summary: Summary) -> bool:
        session, results = self._session, contents.results(summary)
        logged = [summary["scores"], results]
        if not session.run:
            if session.holds(logged):
                return False
            self._open(summary)
        points = contents.points(self._folder, summary["episode_numbers"])
        missing = sorted(points.keys() - set(self._rows))
        self._note_rows([*self._rows, *missing, None])
        for episode in missing:
            self._log(episode, points[episode])
        videos = {
            f"videos/{label}": wandb.Video(
                io.BytesIO(episode_gif(self._folder, episode)),
                caption=f"episode {episode}, score {points[episode]['reward']:g}",
                format="gif",
            )
            for label, episode in contents.worth_watching(summary).items()
        }
        media = {"episode_table": _table(list(points.values())), **videos}
        if len(means := summary.get("trial_scores", ())) > 1:
            table = _table([{"trial": n, "score_mean": mean} for n, mean in enumerate(means, 1)])
            media["score_by_trial"] = wandb.plot.line(table, "trial", "score_mean", title="score")
        self._log(None, media)
        session.run.summary.update(results)
        session.close(logged, failed=summary["status"] != "complete")
        return True

    def _open(self, summary: Summary) -> None:
        session = self._session
        session.open(
            name=contents.run_name(summary),
            job_type="eval",
            group=f"{summary['task']}-{summary['model']}",
            config=contents.config(self._folder, summary),
        )
        run, known = session.run, session.record.rows
        run.define_metric("episode", hidden=True)
        run.define_metric("*", step_metric="episode")
        self._copy = run.url if session.online else OFFLINE
        # A run that the server has without our sending it came from `wandb sync`.
        before = known.get(self._copy, known.get(OFFLINE, []))
        expected = itertools.chain(before, _others(before))
        self._rows = list(itertools.islice(expected, session.rows_held()))
        self._note_rows(self._rows)

    def _log(self, episode: int | None, row: dict[str, Any]) -> None:
        self._session.run.log(row, step=len(self._rows), commit=True)
        self._rows.append(episode)

    def _note_rows(self, rows: list[int | None]) -> None:
        """Records rows before they are logged, so that a crash leaves none unaccounted for."""
        self._session.record.rows[self._copy] = list(rows)
        self._session.record.write(self._session.folder)


def _others(rows: Sequence[int | None]) -> Iterator[int]:
    taken = set(rows)
    return (episode for episode in itertools.count() if episode not in taken)


class SweepUpload:
    def __init__(self, session: Session) -> None:
        self._session = session

    def follow(self) -> Iterator[None]:
        return iter(())

    def finish(self, rows: list[dict[str, Any]]) -> bool:
        session = self._session
        if session.holds(rows):
            return False
        swept = {
            key: list(dict.fromkeys(row[key] for row in rows))
            for key in ("task", "model", "method", "modality", "shots", "trials")
        }
        session.open(name="summary", job_type="summary", group="sweep", config={"swept": swept})
        table = _table([{k: v for k, v in row.items() if k != contents.LINES} for row in rows])
        session.run.log({"results": table, **dict([*_charts(rows), *_trials(rows), *_keys(rows)])})
        statuses = [row["status"] for row in rows]
        session.run.summary.update(
            {f"runs_{each}": statuses.count(each) for each in ("complete", "incomplete", "skipped")}
        )
        session.close(rows, failed="incomplete" in statuses)
        return True


class TrainingUpload:
    """A row for each step of `lmact train`, logged once the step is on disk."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._rows = 0

    def follow(self) -> Iterator[None]:
        while self._session.online and not (self._session.folder / TRAINING_RECORD).exists():
            self._log_losses()
            yield

    def finish(self, content: dict[str, Any]) -> bool:
        session, training = self._session, content["training"]
        if training and not session.run and session.holds(content):
            return False
        self._log_losses()
        session.run.summary.update({"training": training} if training else {})
        session.close(content, failed=not training)
        return True

    def _log_losses(self) -> None:
        session = self._session
        if (progress := read_progress(session.folder)) is None:
            raise LmactError(f"{session.folder} has no record of its losses")
        if not session.run:
            config = progress["config"]
            session.open(name=session.folder.name, job_type="train", group="train", config=config)
            session.run.define_metric("step", hidden=True)
            session.run.define_metric("loss", step_metric="step")
            self._rows = session.rows_held()
        for loss in progress["losses"][self._rows :]:
            session.run.log({"step": self._rows + 1, "loss": loss}, step=self._rows, commit=True)
            self._rows += 1


UPLOADS: dict[str, Callable[[Session], RunUpload | SweepUpload | TrainingUpload]] = {
    "run": RunUpload,
    "sweep": SweepUpload,
    "training": TrainingUpload,
}


def _charts(rows: Sequence[dict[str, Any]]) -> Iterator[tuple[str, Any]]:
    """A chart for each task and measure. An incomplete run is in the table alone."""
    by_task = defaultdict(list)
    for row in sorted(rows, key=lambda row: row["shots"]):
        if row["status"] == "complete":
            by_task[row["task"] + " replay" * row["replay"]].append(row)
    for (task, runs), (measure, words) in itertools.product(by_task.items(), _CHARTS.items()):
        measured = [run for run in runs if run[measure] is not None]
        if not measured:
            continue
        table = _table(contents.pooled(measured, ("series", "shots"), measure))
        key, shots = f"{task}/{measure}", {run["shots"] for run in measured}
        if len(shots) > 1:
            title = f"{task}: {words} against shots"
            yield key, wandb.plot.line(table, "shots", measure, stroke="series", title=title)
        else:
            # A line of one point would be invisible.
            title = f"{task}: {words} at shots={shots.pop()}"
            yield key, wandb.plot.bar(table, "series", measure, title=title)


def _trials(rows: Sequence[dict[str, Any]]) -> Iterator[tuple[str, Any]]:
    """For each task with trials: the score by trial, and beside shots on one axis of episodes."""
    complete = [row for row in rows if row["status"] == "complete" and not row["replay"]]
    for task in dict.fromkeys(row["task"] for row in complete if row["trials"] > 1):
        points = [
            {
                **row,
                "series": row["series"] + f" shots={row['shots']}" * (row["trials"] > 1),
                "trial": trial if row["trials"] > 1 else None,
                "experience": row["shots"] + trial - 1,
                "score_mean": score,
            }
            for row in sorted(complete, key=lambda row: row["shots"])
            if row["task"] == task
            for trial, score in enumerate(row.get("trial_scores") or [row["score_mean"]], 1)
        ]
        for axis, words in (("trial", "trial"), ("experience", "shots plus earlier trials")):
            own = [point for point in points if point[axis] is not None]
            table = _table(contents.pooled(own, ("series", "trial", "experience"), "score_mean"))
            title = f"{task}: score against {words}"
            chart = wandb.plot.line(table, axis, "score_mean", stroke="series", title=title)
            yield f"{task}/score_by_{axis}", chart


def _keys(rows: Sequence[dict[str, Any]]) -> Iterator[tuple[str, Any]]:
    """For each task and swept numeric key, the score against it. `trends` holds the tests."""
    points = [{**row, **place} for row in rows for place in row.get(contents.LINES, ())]
    for task, key in dict.fromkeys((point["task"], point["key"]) for point in points):
        # W&B reads a dot in a column's name as a path.
        axis = key.replace(".", "_")
        own = [{**p, axis: p["value"]} for p in points if (p["task"], p["key"]) == (task, key)]
        own.sort(key=lambda point: point[axis])
        table = _table(contents.pooled(own, ("series", axis), "score_mean"))
        title = f"{task}: score against {key}"
        chart = wandb.plot.line(table, axis, "score_mean", stroke="series", title=title)
        yield f"{task}/score_by_{axis}", chart
    columns = ("task", "key", "series", "trend", "low", "high", "p", "verdict", "untested")
    if trends := dict.fromkeys(tuple(point.get(key) for key in columns) for point in points):
        yield "trends", _table([dict(zip(columns, each, strict=True)) for each in trends])


def _table(rows: Sequence[dict[str, Any]]) -> Any:
    columns = list(dict.fromkeys(key for row in rows for key in row)) or ["episode"]
    return wandb.Table(columns=columns, data=[[row.get(key) for key in columns] for row in rows])

"""Opens stored runs, and makes their report."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from lmact.errors import LmactError
from lmact.results.folder import only_run
from lmact.results.loading import current_summary, read_results
from lmact.runs.run import Run, Runs


def open_run(folder: str | Path, overrides: Sequence[str] = ()) -> Run:
    """The run that is stored in `folder`.

    `overrides` tell `Run.messages` where files have moved, as in `["demos.path=..."]` or
    `["--config-dir=..."]`.
    """
    return Run(current_summary(only_run(Path(folder).expanduser().absolute())), overrides=overrides)


def load_results(directory: str | Path = "multirun_outputs") -> Runs:
    """Each run at or below `directory`, in a list that `pandas.DataFrame` takes.

    Each also has a `label` that tells it from the others, and a `series_label`, which is the same
    at every number of shots. A damaged run is left out with a warning.
    """
    return Runs(map(Run, read_results(Path(directory)).summaries))


def report(
    folder: str | Path | Sequence[str | Path] = "multirun_outputs",
    *more: str | Path,
    x: str | None = None,
    only: str | Sequence[str] = (),
    paper: bool = False,
) -> Path:
    """Writes `report/` in the first of the folders, and returns the path of its first page.

    Args:
        folder: A sweep's `output_dir`. Several may be given, one by one or in a list.
        x: The numeric key to take as the axis, where the runs vary several.
        only: Conditions on the runs, such as `task=chess`.
        paper: Whether to add the paper's curves.
    """
    from lmact.reporting.build import build_report
    from lmact.terminal.progress import progress_bar

    first = [folder] if isinstance(folder, str | Path) else folder
    if not (folders := [Path(each) for each in (*first, *more)]):
        raise LmactError("The list of folders is empty. Give the output_dir of a sweep.")
    conditions = only.split() if isinstance(only, str) else only
    with progress_bar() as bar:
        progress = partial(bar, "Writing the report")
        return build_report(folders, progress, only=conditions, paper=paper, x=x)

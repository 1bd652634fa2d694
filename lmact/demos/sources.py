"""Finds a task's pool: shipped with the package, made on first use and cached, or a user's own."""

from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from filelock import FileLock

from lmact.core import digest
from lmact.demos.archive import open_archive
from lmact.demos.caching import cached_on_disk
from lmact.demos.making import Progress, make_pool, measure_random_play, no_progress
from lmact.demos.minari import find_dataset, open_dataset
from lmact.demos.on_demand import open_on_demand
from lmact.demos.pool import EmptyPool, Pool
from lmact.demos.sampling import DemoSettings
from lmact.demos.scripts import SUFFIX, ScriptedPool, read_header
from lmact.errors import ImpossibleSetting, LmactError
from lmact.identity import CODE
from lmact.system import cache_dir
from lmact.tasks.base import Task

SHIPPED_POOLS = Path(__file__).with_name("pools")


def shipped_pool_path(task: Task) -> Path | None:
    """The package's pool, if it was made for exactly these settings."""
    path = SHIPPED_POOLS / f"{task.name}{SUFFIX}"
    return path if path.exists() and read_header(path).task == task.identity() else None


def cached_pool_path(task: Task, noise: float = 0.0) -> Path:
    recipe = digest([task.identity(), task.engine_version(), float(noise)])
    return cache_dir() / "pools" / f"{task.name}-{recipe[:12]}{SUFFIX}"


def open_pool(
    task: Task, modality: str, settings: DemoSettings, progress: Progress = no_progress
) -> Pool:
    if settings.path is not None:
        if task.has_hidden_rule:
            raise ImpossibleSetting(
                f"each episode of task={task.name} has its own rule, which demos.path cannot follow"
            )
        if settings.noise:
            raise ImpossibleSetting("demos.noise needs the task's own expert, not demos.path")
        return _open_users_pool(task, modality, settings.path, settings.action_map, progress)
    if settings.action_map:
        raise LmactError(
            "demos.action_map translates imported demonstrations: give demos.path too."
        )
    if not task.has_expert:
        return EmptyPool()
    if task.has_hidden_rule:
        return open_on_demand(task, modality, settings.noise)
    pool = ScriptedPool(_own_pool_path(task, settings.noise, progress), task, modality)
    if settings.noise:
        # Scores stay on the scale of the true expert.
        pool.baselines = open_pool(task, modality, replace(settings, noise=0.0), progress).baselines
    return pool


def _own_pool_path(task: Task, noise: float, progress: Progress) -> Path:
    if not noise and (shipped := shipped_pool_path(task)):
        return shipped
    path = cached_pool_path(task, noise)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        if not path.exists():
            make_pool(task, path, noise=noise, progress=progress)
    return path


def _open_users_pool(
    task: Task, modality: str, path: Path, action_map: dict[str, str], progress: Progress
) -> Pool:
    if not path.exists():
        raise LmactError(f"demos.path={path} does not exist. Check the path.")
    dataset = find_dataset(path)
    if dataset is None and not (path.is_file() and path.suffix == ".xz"):
        return open_archive(path, task, modality, action_map, progress)
    if action_map:
        raise LmactError(f"demos.action_map is for the authors' archive, and {path} is not that.")
    if dataset is not None:
        return open_dataset(dataset, task, progress)
    pool = ScriptedPool(path, task, modality)
    # A pool of other code or an older version is good if it replays, as each demonstration must.
    made_for, wanted = without_code(pool.header.task), without_code(task.identity())
    version = wanted["version"]
    if made_for | {"version": version} != wanted or made_for.get("version", 1) > version:
        raise ImpossibleSetting(f"{path} was made for {made_for}, not {wanted}")
    if made_for != wanted:
        pool.warnings = [
            f"{path.name} was made for an older version of task={task.name}, so it may have more "
            "in common with the evaluation than a new pool has, and reward copying."
        ]
    if len(pool.scripts) != len(pool):
        raise LmactError(f"The pool {path} was altered. Make it again with `lmact demos`.")
    if pool.header.noise:
        # Its mean is not the expert's.
        pool.baselines = None
    elif pool.baselines and pool.header.task.get(CODE) != task.identity().get(CODE):
        # No replay vouches for the stored mean of random play.
        key = ["random mean", task.identity(), task.engine_version()]
        chance = cached_on_disk(key, lambda: fmean(measure_random_play(task, progress)))
        pool.baselines = replace(pool.baselines, random=chance)
    return pool


def without_code(identity: dict[str, Any]) -> dict[str, Any]:
    return {
        key: without_code(value) if isinstance(value, dict) else value
        for key, value in identity.items()
        if key != CODE
    }

"""Makes a pool: the expert plays every pool start, on all cores, and can be stopped and resumed."""

import json
import math
import multiprocessing
import multiprocessing.util
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import TypeAlias

from filelock import FileLock

from lmact.core import derive_seed, digest, random_stream
from lmact.demos.scripts import PoolHeader, Script, scripts_digest, write_pool
from lmact.errors import ImpossibleSetting
from lmact.system import cache_dir, usable_cores
from lmact.tasks.base import Task
from lmact.tasks.env import TaskEnv

RANDOM_EPISODES = 1000
_ENOUGH_STEPS, _FEWEST_EPISODES = 50_000, 30

# Told what is being played, how many episodes are done, and of how many.
Progress: TypeAlias = Callable[[str, int, int], None]


def no_progress(label: str, done: int, total: int) -> None:
    pass


@dataclass(frozen=True)
class _EpisodeSet:
    """A numbered set of episodes: the expert's from the pool's starts, or else random play."""

    task: Task
    by_expert: bool
    noise: float = 0.0

    def make_env(self) -> TaskEnv:
        return self.task.make_env(self.task.resolve_modality(None), self.task.max_steps)

    def play(self, index: int) -> Script:
        with closing(self.make_env()) as env:
            return self.play_in(env, index)

    def play_in(self, env: TaskEnv, index: int) -> Script:
        task = self.task
        if self.by_expert:
            start, seed = task.pool_starts()[index], derive_seed("pool", index)
        else:
            starts = task.evaluation_starts()
            start, seed = starts[index % len(starts)], derive_seed("random", index)
        ties, chance = random_stream(seed, "expert"), random_stream(seed, "noise")
        actions, score, over = [], 0.0, False
        env.reset(seed=seed, options={"start": start})
        while not over:
            if self.by_expert and chance.random() >= self.noise:
                actions.append(env.expert_action(ties))
            else:
                actions.append(env.legal_actions().sample(chance))
            reward, terminated, truncated, illegal = env.advance(actions[-1])
            if illegal:
                raise ValueError(f"task={task.name} chose the illegal action {actions[-1]!r}")
            score, over = score + reward, terminated or truncated
        replies = list(env.replies)
        return Script(
            index=index, start=start, seed=seed, actions=actions, replies=replies, score=score
        )


def make_pool(
    task: Task,
    path: Path,
    *,
    noise: float = 0.0,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> PoolHeader:
    """Writes the task's pool and its random baseline to `path`, whatever the number of workers."""
    if not task.has_expert:
        raise ImpossibleSetting(f"task={task.name} has no expert to make demonstrations")
    task.check()
    recipe = digest([task.identity(), task.engine_version(), noise])
    drafts = cache_dir() / "pools" / "unfinished"
    drafts.mkdir(parents=True, exist_ok=True)
    expert_draft, random_draft = (drafts / f"{recipe}.{name}" for name in ("expert", "random"))
    with FileLock(drafts / f"{recipe}.lock"):
        # Keeping the best of a noisy expert would undo some of the noise.
        count = task.pool_size if noise else len(task.pool_starts())
        played = _play_all(_EpisodeSet(task, True, noise), count, expert_draft, workers, progress)
        chance = _play_all(
            _EpisodeSet(task, False), RANDOM_EPISODES, random_draft, workers, progress
        )
        ranked = sorted(played, key=lambda script: -script.score)
        kept = sorted(ranked[: task.pool_size], key=lambda script: script.index)
        header = PoolHeader(
            task=task.identity(),
            engine_version=task.engine_version(),
            noise=noise,
            size=len(kept),
            digest=scripts_digest(kept),
            pool_mean=fmean(script.score for script in kept),
            expert_episodes=len(played),
            expert_mean=fmean(script.score for script in played),
            random_episodes=len(chance),
            random_mean=fmean(script.score for script in chance),
        )
        write_pool(path, header, kept)
        expert_draft.unlink()
        random_draft.unlink()
    return header


def measure_random_play(task: Task, progress: Progress = no_progress) -> list[float]:
    """The scores of the episodes that `make_pool` takes its random baseline from."""
    with TemporaryDirectory() as folder:
        draft = Path(folder, "random")
        played = _play_all(_EpisodeSet(task, False), RANDOM_EPISODES, draft, None, progress)
    return [script.score for script in played]


def estimate_random_play(task: Task, progress: Progress) -> list[float]:
    """The first scores of `measure_random_play`: as many as this process can play in seconds."""
    episodes, label = _EpisodeSet(task, False), f"{task.name}: random episodes"
    scores, steps = [], 0
    with episodes.make_env() as env:
        for index in range(RANDOM_EPISODES):
            if steps >= _ENOUGH_STEPS and index >= _FEWEST_EPISODES:
                break
            progress(label, index, RANDOM_EPISODES)
            scores.append(episodes.play_in(env, index).score)
            steps += env.steps_taken
    progress(label, RANDOM_EPISODES, RANDOM_EPISODES)
    return scores


def _play_all(
    episodes: _EpisodeSet, count: int, draft: Path, workers: int | None, progress: Progress
) -> list[Script]:
    scripts = {script.index: script for script in _read_draft(draft) if script.index < count}
    label = f"{episodes.task.name}: {'expert' if episodes.by_expert else 'random'} episodes"
    progress(label, len(scripts), count)
    with draft.open("a") as file:
        missing = [index for index in range(count) if index not in scripts]
        for script in _play(episodes, missing, workers or usable_cores()):
            # The line break comes first, to end a line that an earlier crash tore.
            file.write("\n" + json.dumps(asdict(script)))
            file.flush()
            scripts[script.index] = script
            progress(label, len(scripts), count)
    return [scripts[index] for index in range(count)]


def _read_draft(draft: Path) -> Iterator[Script]:
    for line in draft.read_text().splitlines() if draft.exists() else ():
        try:
            script = Script(**json.loads(line))
        except ValueError:
            continue
        if math.isfinite(script.score):
            yield script


def _play(episodes: _EpisodeSet, indices: Sequence[int], workers: int) -> Iterator[Script]:
    # No other process can import a class that a notebook or a script defines.
    if workers == 1 or type(episodes.task).__module__ == "__main__":
        yield from map(episodes.play, indices)
        return
    context = multiprocessing.get_context("spawn")
    executor = ProcessPoolExecutor(workers, context, _start_worker, (episodes,))
    try:
        with _without_main_module():
            futures = [executor.submit(_play_in_worker, each) for each in indices]
        for future in as_completed(futures):
            yield future.result()
    finally:
        executor.shutdown(cancel_futures=True)


@contextmanager
def _without_main_module() -> Iterator[None]:
    """A new worker would run the user's script again, and wait for ever on the pool's lock."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


_worker_episodes: _EpisodeSet


def _start_worker(episodes: _EpisodeSet) -> None:
    global _worker_episodes
    _worker_episodes = episodes
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    multiprocessing.util.Finalize(None, episodes.task.shut_down, exitpriority=0)


def _play_in_worker(index: int) -> Script:
    return _worker_episodes.play(index)

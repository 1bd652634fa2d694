"""The stored form of a pool: each episode's start, seed and moves, for every modality at once."""

import json
import lzma
import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from lmact.core import Demonstration, LegalActions, Step, as_observation, digest
from lmact.demos.means import exact_random_mean
from lmact.demos.pool import Baselines, Pool
from lmact.errors import LmactError
from lmact.system import write_atomically
from lmact.tasks.base import Task

FORMAT_VERSION = 1
SUFFIX = ".jsonl.xz"
_LARGEST_POOL_BYTES = 1 << 30


@dataclass(frozen=True, kw_only=True)
class Script:
    """All that it takes to play an episode again."""

    index: int
    start: str
    seed: int
    actions: Sequence[str]
    replies: Sequence[str]
    score: float


@dataclass(frozen=True, kw_only=True)
class PoolHeader:
    format_version: int = FORMAT_VERSION
    task: dict[str, Any]
    engine_version: str | None
    # The share of the expert's actions that were replaced by random ones.
    noise: float
    size: int
    digest: str
    pool_mean: float
    # Over all of the expert's episodes, before the best were kept.
    expert_episodes: int
    expert_mean: float
    random_episodes: int
    random_mean: float


def scripts_digest(scripts: Sequence[Script]) -> str:
    return digest([[each.start, each.seed, each.actions, each.replies] for each in scripts])


def write_pool(path: Path, header: PoolHeader, scripts: Sequence[Script]) -> None:
    records = [asdict(header), *map(asdict, scripts)]
    lines = [json.dumps(record, separators=(",", ":")) for record in records]
    write_atomically(path, lzma.compress("\n".join(lines).encode()))


def read_header(path: Path) -> PoolHeader:
    return _read(path, whole=False)[0]


@lru_cache(maxsize=16)
def _read_once(path: Path, digest: str, size: int) -> Sequence[Script]:
    """The episodes that a header with this digest promises. A sweep's jobs share one copy."""
    _, scripts = _read(path, whole=True)
    if scripts_digest(scripts) != digest:
        raise LmactError(f"The pool {path} was altered. Make it again with `lmact demos`.")
    return scripts


def _read(path: Path, *, whole: bool) -> tuple[PoolHeader, list[Script]]:
    try:
        with lzma.open(path) as file:
            fields = json.loads(file.readline(_LARGEST_POOL_BYTES))
            if fields["format_version"] > FORMAT_VERSION:
                raise LmactError(f"The pool {path} was made by a newer lmact. Upgrade to read it.")
            lines = file.read(_LARGEST_POOL_BYTES).splitlines() if whole else []
        header, scripts = PoolHeader(**fields), [Script(**json.loads(line)) for line in lines]
        for score in (header.pool_mean, header.random_mean, *(each.score for each in scripts)):
            if not math.isfinite(score):
                raise LmactError(
                    f"The pool {path} holds the reward {score}. Make every reward of the task a "
                    "finite number, delete the pool, and make it again with `lmact demos`."
                )
        return header, scripts
    except (OSError, EOFError, lzma.LZMAError, ValueError, TypeError, KeyError) as error:
        raise LmactError(
            f"{path} is not a whole lmact pool ({error}). Make it again with `lmact demos`."
        ) from None


class ReplayedPool(Pool):
    """Renders each demonstration by playing its script on the real engine."""

    # What to tell the user if one no longer replays.
    remedy: str

    def __init__(self, path: Path, task: Task, modality: str, max_steps: int) -> None:
        self.path, self._task, self._modality, self._max_steps = path, task, modality, max_steps

    @property
    @abstractmethod
    def scripts(self) -> Sequence[Script]: ...

    def length(self, index: int) -> int:
        return len(self.scripts[index].actions)

    def start(self, index: int) -> str:
        return self.scripts[index].start

    def actions(self, index: int) -> Sequence[str]:
        return self.scripts[index].actions

    def legal_actions(self, index: int) -> Sequence[LegalActions]:
        script, legal = self.scripts[index], []
        with self._task.make_env(self._modality, self._max_steps) as env:
            env.reset(seed=script.seed, options={"start": script.start, "replies": script.replies})
            for action in script.actions:
                legal.append(env.legal_actions())
                env.advance(action)
        return legal

    def demonstration(self, index: int) -> Demonstration:
        script = self.scripts[index]
        steps: list[Step] = []
        score, over = 0.0, False
        with self._task.make_env(self._modality, self._max_steps) as env:
            options = {"start": script.start, "replies": script.replies}
            first, _ = env.reset(seed=script.seed, options=options)
            for action in script.actions:
                if over or not env.accepts(action):
                    break
                observation = as_observation(env.observe() if steps else first)
                reward, terminated, truncated, _ = env.advance(action)
                steps.append(Step(observation, action, reward))
                score, over = score + reward, terminated or truncated
        whole = over and len(steps) == len(script.actions)
        if not whole or abs(score - script.score) > self._task.reward_tolerance:
            raise LmactError(
                f"Demonstration {self.id(index)} of {self.path} no longer replays: it recorded a "
                f"return of {script.score:g} in {len(script.actions)} steps, and now gives "
                f"{score:g} in {len(steps)}. {self.remedy}"
            )
        return Demonstration(self.id(index), tuple(steps))


class ScriptedPool(ReplayedPool):
    """A pool's file."""

    def __init__(self, path: Path, task: Task, modality: str) -> None:
        super().__init__(path, task, modality, task.max_steps)
        self.header = read_header(path)
        self.digest = self.header.digest
        exact = exact_random_mean(self.header.task, self.digest)
        chance = self.header.random_mean if exact is None else exact
        self.baselines = Baselines(chance, self.header.pool_mean)
        self._file_size = path.stat().st_size
        self.remedy = (
            "The engine has probably changed. Install the versions in requirements.lock, or make a "
            f"new pool: lmact demos task={task.name}"
        )

    @property
    def scripts(self) -> Sequence[Script]:
        return _read_once(self.path, self.digest, self._file_size)

    def __len__(self) -> int:
        return self.header.size

    def id(self, index: int) -> str:
        return f"{index:04d}"

"""Whether `lmact train` teaches SmolLM2 to learn in context: python -m benchmarks.training

It trains with the defaults, which were chosen on seed 0, and plays `split=unseen` on seed 7. It
keeps its adapters and runs in the folder, and continues from them.
"""

import argparse
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import lmact
from benchmarks.measuring import Row
from lmact.hydra_app.training import train
from lmact.runs import Run

_SHARED = "model=smollm-base seed=7 wandb.mode=disabled"
_MOST_CPU_MINUTES = 40
_EPISODES = 100
_BANDIT = "task=bandit task.steps=4 split=test"
_RETRIEVAL = (
    "task=grid_world demos.permute_actions=true method=retrieval method.history=0 shots=512"
)
_FIGURE = "cue-text-trials.png"


class Target(NamedTuple):
    setting: str
    teacher: str
    least: float
    # What to set beside it, by name. Each changes the setting with the adapter.
    others: dict[str, str]


_BASE = {"base model": "model.adapter=null"}
_IMITATION = {"no shots": "shots=0", "shuffled actions": "demos.shuffle_actions=true"}
TARGETS = {
    "cue": Target(
        "task=cue trials=5",
        "ideal",
        0.85,
        {
            **_BASE,
            "no past trials": "prompt.past_trials=false",
            "shuffled rewards": "prompt.shuffle_rewards=true",
            "bandit": _BANDIT,
            "bandit, base model": f"{_BANDIT} model.adapter=null",
        },
    ),
    "attribute": Target("task=cue task.rule=attribute shots=8", "expert", 0.85, _BASE | _IMITATION),
    "grid_world": Target(_RETRIEVAL, "expert", 0.8, _BASE | _IMITATION),
    "grid_world_nearest": Target(_RETRIEVAL, "nearest", 0.8, _BASE | _IMITATION),
}


def training(tasks: Sequence[str] = (*TARGETS,)) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for name in (each for each in TARGETS if each in tasks):
            yield from _measured(name, Path(folder), _EPISODES, _EPISODES)


def _measured(name: str, folder: Path, episodes: int, others: int) -> Iterator[Row]:
    target, adapter = TARGETS[name], folder / "adapters" / name
    words = f"{_SHARED} {target.setting}".split()
    minutes = train(words, teacher=target.teacher, out=adapter)["cpu_seconds"] / 60
    most = _MOST_CPU_MINUTES
    yield Row(f"{name}: CPU minutes of training", f"{minutes:.1f}", f"{most}", minutes <= most)
    words += [f"model.adapter={adapter}", "split=unseen", f"episodes={episodes}", "diagnose=false"]
    words += [f"output_dir={folder / 'learn_to_learn'}"]
    run = lmact.evaluate(words)
    holds = run["score_mean"] >= target.least
    yield Row(f"{name}: trained", _score(run), f"at least {target.least}", holds)
    if target.setting.startswith("task=cue"):
        plain = [each for each in words if not each.startswith("model")]
        yield Row(f"{name}: ideal", _score(lmact.evaluate([*plain, "model=ideal"])))
    for other, change in target.others.items():
        yield Row(
            f"{name}: {other}",
            _score(lmact.evaluate([*words, f"episodes={others}", *change.split()])),
        )


def _score(run: Run) -> str:
    if run["status"] != "complete":
        raise SystemExit(f"{run.command}: {run['reason']}")
    return "{:.2f} ({:.2f} to {:.2f})".format(run["score_mean"], *run["score_ci95"])


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.training", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=TARGETS, default=[*TARGETS])
    parser.add_argument("--episodes", type=int, default=_EPISODES)
    parser.add_argument("--others", type=int, default=_EPISODES, help="episodes of other runs")
    parser.add_argument("--figure", type=Path, help="where to put the figure of the cue target")
    arguments, missed = parser.parse_args(), False
    for name in arguments.only:
        for row in _measured(name, arguments.folder, arguments.episodes, arguments.others):
            print(f"| {row.measure} | {row.figure} | {row.target} |", flush=True)
            missed |= row.holds is False
    if arguments.figure:
        page = lmact.report(arguments.folder / "learn_to_learn")
        shutil.copy(page.parent / "figures" / _FIGURE, arguments.figure)
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())

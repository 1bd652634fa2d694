"""Whether the largest tree of `task=cue` leaves room to learn: python -m benchmarks.tree [SEED]

Its size was chosen on seed 0, and seed 7 is the one to report.
"""

import sys
import tempfile
from collections.abc import Iterator

import lmact
from benchmarks.measuring import Row

LARGEST = "task=cue task.rule=tree task.depth=5 task.attributes=8"
_LEAST_GAIN, _LEAST_LEAD = 0.15, 0.25


def tree(seed: int = 7) -> Iterator[Row]:
    words = f"{LARGEST} model=ideal,nearest shots=64,512 episodes=100 seed={seed} diagnose=false"
    with tempfile.TemporaryDirectory() as folder:
        runs = lmact.sweep([*words.split(), f"output_dir={folder}", "wandb.mode=disabled"])
    scores = {(run["model"], run["shots"]): run["score_mean"] for run in runs}
    for (model, shots), score in scores.items():
        yield Row(f"tree: {model} at {shots} shots", f"{score:.2f}")
    gain = scores["ideal", 512] - scores["ideal", 64]
    lead = scores["ideal", 512] - scores["nearest", 512]
    for measure, figure, least in (
        ("ideal's gain from 64 to 512 shots", gain, _LEAST_GAIN),
        ("ideal's lead over nearest at 512 shots", lead, _LEAST_LEAD),
    ):
        yield Row(f"tree: {measure}", f"{figure:.2f}", f"at least {least}", figure >= least)


if __name__ == "__main__":
    rows = list(tree(*map(int, sys.argv[1:2])))
    for row in rows:
        print(f"| {row.measure} | {row.figure} | {row.target} |")
    raise SystemExit(any(row.holds is False for row in rows))

"""Simulates sweeps whose truth is known, and reads them with the report's own code.

python -m benchmarks.verdicts [--sweeps 2000] [--seed 1]
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from scipy.special import ndtr, ndtri

from lmact.report.comparisons import compare
from lmact.report.findings import findings
from lmact.report.leaderboards import leaderboard
from lmact.report.pooling import TaskVariant
from lmact.report.runs import Run
from lmact.results.paired import doublings
from lmact.results.precision import StoppingRule

SHOTS = (0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512)
MODELS = ("a", "b")
# The shares of a score's variance that come from the episode's start, and from a shared draw.
_START, _DRAW = 0.3, 0.1


@dataclass(frozen=True)
class Game:
    name: str
    # Turns standard normal luck into scores whose mean is the second argument.
    score: Callable[[np.ndarray, float], np.ndarray]
    random: float
    expert: float
    score_range: tuple[float, float] | None
    episodes: int = 100
    # With several, the episodes of each seed share one draw of demonstrations.
    seeds: int = 1
    precision: float | None = None


def _won_or_lost(luck: np.ndarray, mean: float) -> np.ndarray:
    return (luck < ndtri(mean)) * 1.0


def _with_draws(luck: np.ndarray, mean: float) -> np.ndarray:
    wins = (0.9 + mean) / 2
    return np.select([ndtr(luck) < wins, ndtr(luck) < wins + 0.1], [1.0, 0.0], -1.0)


def _skewed(luck: np.ndarray, mean: float) -> np.ndarray:
    return mean * np.exp(0.5 * luck - 0.125)


GAMES = (
    Game("win, draw or loss", _with_draws, 0.098, 0.86, (-1, 1)),
    Game("rare success", _won_or_lost, 0.124, 1, (0, 1)),
    Game("graded and skewed", _skewed, 90, 490, None),
    Game("win, draw or loss, 20 episodes", _with_draws, 0.098, 0.86, (-1, 1), episodes=20),
    Game("rare success, 3 draws of 30", _won_or_lost, 0.124, 1, (0, 1), episodes=30, seeds=3),
    Game("graded and skewed, `precision=0.05`", _skewed, 90, 490, None, precision=0.05),
    Game("graded and skewed, 10 draws of 10", _skewed, 90, 490, None, episodes=10, seeds=10),
)


def simulate(
    game: Game, rise: float, models: Sequence[str], rng: np.random.Generator
) -> TaskVariant:
    """Policies whose normalised score goes evenly from 0 at no shots to `rise` at the most."""
    runs = []
    for seed in range(game.seeds):
        starts = rng.normal(size=game.episodes)
        for model in models:
            for shots in SHOTS:
                draw = _DRAW * bool(game.seeds > 1 and shots)
                luck = _START**0.5 * starts + draw**0.5 * rng.normal()
                luck += (1 - _START - draw) ** 0.5 * rng.normal(size=game.episodes)
                scores = game.score(luck, true_mean(game, rise, shots)).tolist()
                runs.append(Run(_summary(game, model, shots, seed, scores), model, ""))
    return TaskVariant(game.name, "simulated", runs)


def true_mean(game: Game, rise: float, shots: int) -> float:
    return game.random + (game.expert - game.random) * rise * doublings(shots) / doublings(
        SHOTS[-1]
    )


def _summary(game: Game, model: str, shots: int, seed: int, scores: list[float]) -> dict:
    scale = {"baselines": {"random": game.random, "expert": game.expert}}
    scale |= {"score_range": game.score_range, "precision": game.precision}
    if rule := StoppingRule.of(scale):
        scores = scores[: rule.settled_at(scores)]
    return {
        "identity": {"model": {"name": model}, "shots": shots, "seed": seed},
        "model": model,
        "modality": "text",
        "prompt": "plain",
        "shots": shots,
        "replay": False,
        "variant": {},
        "status": "complete",
        "calls": 1,
        "one_draw": game.seeds > 1,
        "scores": scores,
        "episode_numbers": list(range(len(scores))),
        **scale,
    }


def _without_learning(task: TaskVariant, game: Game) -> Iterator[tuple[str, float]]:
    found = findings(task)
    for each in found:
        # As it would be alone on its page, where no correction makes it more careful.
        yield "curve", each.effect.among(1).verdict != "unclear"
    tables = {"findings": found, **compare(task)}
    wrong = {kind: any(row.verdict != "unclear" for row in rows) for kind, rows in tables.items()}
    yield from wrong.items()
    yield "page", any(wrong.values())
    for best in leaderboard(task):
        yield "bias", best.normalized.mean
        yield "bias_best", (best.score_best - game.random) / (game.expert - game.random)
        yield "coverage", best.score.low <= game.random <= best.score.high


def measure(game: Game, sweeps: int, rng: np.random.Generator) -> dict[str, float]:
    values = defaultdict(list)
    for _ in range(sweeps):
        for key, value in _without_learning(simulate(game, 0, MODELS, rng), game):
            values[key].append(value)
    return {key: fmean(own) for key, own in values.items()}


def power(game: Game, rise: float, sweeps: int, rng: np.random.Generator) -> float:
    tasks = (simulate(game, rise, MODELS[:1], rng) for _ in range(sweeps))
    return fmean(findings(task)[0].verdict == "better" for task in tasks)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.verdicts", description=__doc__)
    parser.add_argument("--sweeps", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    print(
        "| scores | curve | worst table | whole page | leaderboard's bias | its coverage "
        "| best-of's bias | power at 0.1, 0.2, 0.4 | holds |\n" + "|---" * 9 + "|"
    )
    missed = False
    for number, game in enumerate(GAMES):
        rng = np.random.default_rng([options.seed, number])
        got = measure(game, options.sweeps, rng)
        table = max(
            got[k] for k in ("findings", "demonstrations", "same_settings", "best_settings")
        )
        powers = (power(game, rise, options.sweeps // 5, rng) for rise in (0.1, 0.2, 0.4))
        holds = max(got["curve"], table) <= 0.05 and abs(got["bias"]) < 0.02
        holds &= got["coverage"] >= 0.94
        print(
            f"| {game.name} | {got['curve']:.1%} | {table:.1%} | {got['page']:.1%} "
            f"| {got['bias']:+.3f} | {got['coverage']:.1%} | {got['bias_best']:+.3f} "
            f"| {', '.join(f'{each:.0%}' for each in powers)} | {'yes' if holds else 'NO'} |",
            flush=True,
        )
        missed |= not holds
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())

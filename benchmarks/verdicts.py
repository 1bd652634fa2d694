"""Simulates sweeps whose truth is known, and reads them with the report's own code.

python -m benchmarks.verdicts [--sweeps 500] [--seed 1]
"""

import argparse
import math
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, starmap
from statistics import fmean

import numpy as np
from scipy.special import ndtr, ndtri

import lmact
from lmact.reporting.comparisons import compare
from lmact.reporting.findings import findings
from lmact.reporting.leaderboards import leaderboard
from lmact.reporting.pooling import TaskVariant
from lmact.reporting.runs import Run
from lmact.results.precision import StoppingRule
from lmact.results.samples import Sample

SHOTS = (0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512)
MODELS = ("a", "b")
# The shares of a score's variance that come from the episode's start, and from a shared draw.
_START, _DRAW = 0.3, 0.1
# For a run's own interval: its episodes, and its normalised score.
_EPISODES, _LEVELS = (10, 20, 100), (0, 0.1, 0.5, 0.9)
_PLAYED_EPISODES = 400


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
    # Whether some of the worst episodes fail, and more of them with more shots.
    failing: bool = False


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
    Game("win, draw or loss, losses fail", _with_draws, 0.098, 0.86, (-1, 1), 50, failing=True),
)


def hidden_rule_game(task: str, episodes: int) -> Game:
    """Its scores are drawn from those of random play and of the ideal learner on the real task."""
    with tempfile.TemporaryDirectory() as folder:
        common = f"task={task} episodes={_PLAYED_EPISODES} diagnose=false wandb.mode=disabled"
        poor, good = (
            lmact.evaluate([*f"{common} {player}".split(), f"output_dir={folder}"])
            for player in ("model=random", "model=ideal shots=3")
        )
    scores = np.array(poor["scores"] + good["scores"])
    order = np.argsort(scores)
    low, high = poor["score_mean"], good["score_mean"]

    def score(luck: np.ndarray, mean: float) -> np.ndarray:
        share = (mean - low) / (high - low)
        weights = np.repeat([1 - share, share], _PLAYED_EPISODES)[order] / _PLAYED_EPISODES
        return scores[order][np.searchsorted(weights.cumsum()[:-1], ndtr(luck))]

    return Game(f"`{task}`, {episodes} episodes", score, low, high, poor["score_range"], episodes)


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
    steps = math.log2(shots) + 1 if shots else 0
    return game.random + (game.expert - game.random) * rise * steps / (len(SHOTS) - 1)


def _summary(game: Game, model: str, shots: int, seed: int, scores: list[float]) -> dict:
    scale = {"baselines": {"random": game.random, "expert": game.expert}}
    scale |= {"score_range": game.score_range, "precision": game.precision}
    if rule := StoppingRule.of(scale):
        scores = scores[: rule.settled_at(scores)]
    failed = []
    if game.failing:
        lost = [n for n, score in enumerate(scores) if score == min(scores)]
        failed = lost[: SHOTS.index(shots)]
    numbers = [n for n in range(len(scores)) if n not in failed]
    return {
        "identity": {"model": {"name": model}, "wording": "", "shots": shots, "seed": seed},
        "model": model,
        "modality": "text",
        "prompt": "plain",
        "shots": shots,
        "replay": False,
        "variant": {},
        "status": "complete",
        "calls": 1,
        "method": "in_context",
        "illegal_action_rates": {},
        "diagnosis": {},
        "folder": "",
        "one_draw": game.seeds > 1,
        "scores": [scores[n] for n in numbers],
        "episode_numbers": numbers,
        "failed_episodes": failed,
        **scale,
    }


def _without_learning(task: TaskVariant, game: Game) -> Iterator[tuple[str, float]]:
    found = findings(task)
    rows = [*found, *(row for table in compare(task).values() for row in table)]
    yield "findings", any(each.verdict != "unclear" for each in found)
    yield "page", any(each.verdict != "unclear" for each in rows)
    for each in found:
        # Without its correction, which would hide a narrow interval.
        effect = each.effect.among(1)
        yield f"coverage of {each.question}", effect.low <= 0 <= effect.high
    for best in leaderboard(task):
        yield "bias", best.normalized.mean
        yield "bias_best", (best.score_best - game.random) / (game.expert - game.random)
        yield "coverage of the leaderboard", best.score.low <= game.random <= best.score.high


def measure(game: Game, sweeps: int, rng: np.random.Generator) -> dict[str, float]:
    values = defaultdict(list)
    for _ in range(sweeps):
        for key, value in _without_learning(simulate(game, 0, MODELS, rng), game):
            values[key].append(value)
    return {key: fmean(own) for key, own in values.items()}


def coverage(game: Game, level: float, runs: int, rng: np.random.Generator) -> float:
    """Of the interval of one run of `game.episodes`, whose true normalised score is `level`."""
    truth = game.random + level * (game.expert - game.random)
    drawn = game.score(rng.normal(size=(runs, game.episodes)), truth).tolist()
    alone = replace(game, seeds=1)
    samples = (Sample.of([_summary(alone, "a", SHOTS[-1], 0, own)]) for own in drawn)
    # A run whose episodes all failed has no interval.
    found = (sample.estimate() for sample in samples if sample)
    return fmean(each.low <= truth <= each.high for each in found)


def power(game: Game, rise: float, sweeps: int, rng: np.random.Generator) -> float:
    tasks = (simulate(game, rise, MODELS[:1], rng) for _ in range(sweeps))
    return fmean(f.verdict == "better" for t in tasks for f in findings(t) if f.question == "shots")


def _row(game: Game, sweeps: int, rng: np.random.Generator) -> tuple[list[str], bool]:
    runs = 4 * sweeps
    if game.precision:
        # Looking for the stop is slow.
        sweeps, runs = sweeps // 5, sweeps // 2
    got = measure(game, sweeps, rng)
    covered = [
        min(coverage(replace(game, episodes=n), x, runs, rng) for n in _EPISODES for x in _LEVELS),
        min(got[f"coverage of {each}"] for each in ("first_shots", "shots", "learning")),
        got["coverage of the leaderboard"],
    ]
    powers = (power(game, rise, sweeps // 5, rng) for rise in (0.1, 0.2, 0.4))
    holds = got["page"] <= 0.05 and min(covered) >= 0.94
    # Failed episodes are not in the mean, so only the interval allows for them.
    holds = holds and (game.failing or abs(got["bias"]) < 0.02)
    return [
        game.name,
        *(f"{share:.1%}" for share in (got["findings"], got["page"], *covered)),
        f"{got['bias']:+.3f}, {got['bias_best']:+.3f}",
        ", ".join(f"{each:.0%}" for each in powers),
        "yes" if holds else "NO",
    ], holds


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.verdicts", description=__doc__)
    parser.add_argument("--sweeps", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    print(
        "| scores | a false finding | any false verdict | coverage: run | finding | leaderboard "
        "| bias: leaderboard, best-of | power at 0.1, 0.2, 0.4 | holds |\n" + "|---" * 9 + "|"
    )
    hidden = (("cue", 20), ("bandit", 20), ("dark_room", 100))
    missed = False
    for number, game in enumerate(chain(GAMES, starmap(hidden_rule_game, hidden))):
        cells, holds = _row(game, options.sweeps, np.random.default_rng([options.seed, number]))
        print(f"| {' | '.join(cells)} |", flush=True)
        missed |= not holds
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())

"""Measures the random play that a dataset's scores are set against."""

import gymnasium

from lmact.core import derive_seed, random_stream
from lmact.demos.making import RANDOM_EPISODES, Progress
from lmact.demos.remembered import remembered
from lmact.tasks.gym import Gym

# Long episodes stop the measuring early: it must take seconds, in a single process.
_ENOUGH_STEPS = 50_000
_FEWEST_EPISODES = 30


def random_scores(task: Gym, progress: Progress) -> list[float]:
    key = ["random play", task.identity(), task.max_steps, gymnasium.__version__]
    scores: list[float] = remembered(key, lambda: _play(task, progress))
    return scores


def _play(task: Gym, progress: Progress) -> list[float]:
    scores: list[float] = []
    steps, starts = 0, task.evaluation_starts()
    label = f"{task.name}: random episodes"
    with task.make_env(next(iter(task.modalities)), task.max_steps) as env:
        for index in range(RANDOM_EPISODES):
            if steps >= _ENOUGH_STEPS and index >= _FEWEST_EPISODES:
                break
            progress(label, index, RANDOM_EPISODES)
            seed = derive_seed("random", index)
            env.reset(seed=seed, options={"start": starts[index % len(starts)]})
            rng, score, over = random_stream(seed, "noise"), 0.0, False
            while not over:
                reward, terminated, truncated, _ = env.advance(env.legal_actions().sample(rng))
                score, over = score + reward, terminated or truncated
            scores.append(score)
            steps += env.steps_taken
    progress(label, RANDOM_EPISODES, RANDOM_EPISODES)
    return scores

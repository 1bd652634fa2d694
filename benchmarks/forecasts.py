"""How near `lmact plan` comes to the simulated bill after a pilot of 10 episodes."""

import random
import tempfile
from collections.abc import Iterator

import lmact
from benchmarks.measuring import Row
from tests.support.jobs import planned
from tests.support.provider import Answer, Provider, Seen
from tests.support.running import stumble_to_target

# The pilot is the first number of shots alone, so the second is forecast from another setting.
SWEEPS = (
    ("task=grid_world model=gpt-4o episodes=50", (0, 16)),
    ("task=grid_world model=claude-sonnet episodes=50", (4, 64)),
    ("task=tic_tac_toe model=gemini-pro episodes=60", (0, 128)),
    ("task=cheetah model=gemini-flash episodes=20 max_steps=30", (0, 4)),
)


def _think(seen: Seen) -> Answer:
    """Replies whose lengths are as skewed as a thinking model's, with a median of 150 tokens."""
    tokens = min(int(random.Random(seen.text).lognormvariate(5, 0.8)), 2000)
    text = stumble_to_target(seen) if "'player'" in seen.text else "?"
    return Answer(text=text, reasoning_tokens=tokens)


def forecasts(seed: int = 1) -> Iterator[Row]:
    for setting, (fewer, more) in SWEEPS:
        with tempfile.TemporaryDirectory() as folder, Provider(_think, record=False) as provider:
            quiet = f"seed={seed} diagnose=false wandb.mode=disabled output_dir={folder}"
            words = f"{setting} {quiet} model.api_base={provider.url}".split()
            short = [word for word in words if not word.startswith("episodes=")]
            lmact.evaluate([*short, "episodes=10", f"shots={fewer}"])
            before, words = provider.billed_usd, [*words, f"shots={fewer},{more}"]
            runs = [job.forecast for job in planned(*words) if job.forecast]
            lmact.sweep(words)
            billed = provider.billed_usd - before
        usd, low, high = (sum(getattr(run, key) for run in runs) for key in ("usd", "low", "high"))
        error = usd / billed - 1
        figure = f"{error:+.1%} (${usd:.2f}, from ${low:.2f} to ${high:.2f}; billed ${billed:.2f})"
        name = f"plan after a pilot, {setting} shots={fewer},{more}"
        yield Row(name, figure, "20%", abs(error) <= 0.2)

"""`lmact train`: makes an adapter from a teacher's episodes."""

import shlex
from argparse import Namespace

from lmact.hydra_app import training
from lmact.terminal.output import duration, say


def train(options: Namespace) -> int:
    made = training.train(options.overrides, out=options.out)
    episodes = sum(each["episodes"] for each in made["taught"])
    say(
        f"Trained on {episodes:,} episodes and {made['tokens']:,} tokens, in {made['steps']:,} "
        f"steps and {duration(made['seconds'])} on {made['device']}. The loss ended at "
        f"{made['loss']:.3f}."
    )
    say(f"To play with it, add: {shlex.quote(f'model.adapter={options.out}')} split=unseen")
    return 0

"""A user's policy that plays slowly, at next to no CPU, so that a test can act in mid-run."""

import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import lmact


@dataclass(frozen=True, kw_only=True)
class Slow(lmact.SimplePolicy):
    """Notes its process in the file playing-N, and stops dawdling once the file hurry exists."""

    number: int = 0

    def choose(self, turn, briefing):
        Path(f"playing-{self.number}").write_text(str(os.getpid()))
        time.sleep(0 if Path("hurry").exists() else 0.2)
        return "left"


def slow_run(folder):
    """The overrides for a command that is run in `folder`, with the class in a --config-dir."""
    (folder / "conf" / "model").mkdir(parents=True)
    (folder / "conf" / "model" / "slow.yaml").write_text("_target_: slow.Slow\n")
    shutil.copy(__file__, folder / "conf" / "slow.py")
    words = "--config-dir conf task=grid_world model=slow max_steps=3 diagnose=false output_dir=out"
    return [*words.split(), "episodes=100"]


def playing(folder, number):
    """The id of the process that plays, once it does."""
    path, deadline = folder / f"playing-{number}", time.monotonic() + 200
    while not (process := path.exists() and path.read_text()):
        assert time.monotonic() < deadline, "the job never began"
        time.sleep(0.1)
    return int(process)

"""How a run tells the terminal and W&B what happens."""

from lmact.results.folder import RunFolder
from lmact.results.metrics import EpisodeMetrics
from lmact.results.schema import Summary


class Observer:
    """Hears of one run after another. Its methods are called between requests: keep them quick."""

    def run_started(self, folder: RunFolder, summary: Summary) -> None:
        """The run's lock is held from now until `run_finished` returns."""

    def training(self, done: int, total: int, loss: float) -> None:
        """Called after each step of fine-tuning, which comes before any new episode."""

    def spent(self, usd: float) -> None:
        """Called for each new call or charge that has a price."""

    def step_finished(self) -> None:
        pass

    def episode_finished(self, episode: EpisodeMetrics) -> None:
        """Called at once for each episode already stored, then for new ones in any order."""

    def diagnosing(self, done: int, total: int) -> None:
        """How many of the episodes that lack a diagnosis have got one."""

    def run_finished(self, folder: RunFolder, summary: Summary) -> None:
        """Called for every run that was started, complete or not. It may take its time."""

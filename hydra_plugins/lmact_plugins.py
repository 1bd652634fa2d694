"""lmact's sweeper and launchers, in the one package from which Hydra will load them.

Every Hydra application on the machine imports this file, so lmact is imported only on use.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

if TYPE_CHECKING:
    from lmact.launch.launching import Launch


class _Plugin:
    current: "Launch"

    def __init__(self, **settings: Any) -> None:
        """The launch reads and checks the settings, which are in the config too."""

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        from lmact.launch.launching import current_launch

        self.current = current_launch.get()
        self.current.setup(hydra_context, task_function, config)


class LmactSweeper(_Plugin, Sweeper):
    """Expands the grid and its arms, then checks, prices and merges all jobs before any starts."""

    def sweep(self, arguments: list[str]) -> list[JobReturn]:
        return self.current.sweep(arguments)


class CheckingLauncher(_Plugin, Launcher):
    """Gives each batch of another sweeper the same checks, on its way to the chosen launcher."""

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Any:
        return self.current.run_trials(job_overrides)


class LocalLauncher(_Plugin, Launcher):
    """Several jobs at a time on this machine: see `lmact.launch.cluster.local`."""

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Any:
        return self.current.run_on_cluster(job_overrides, initial_job_idx)


class SlurmLauncher(LocalLauncher):
    """Job arrays on SLURM: see `lmact.launch.cluster.slurm`."""

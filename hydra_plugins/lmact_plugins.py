"""lmact's sweeper and launchers, in the one package from which Hydra will load them.

Every Hydra application on the machine imports this file, so lmact is imported only on use. The
plug-ins ignore their arguments, because the launch checks the same settings in the config.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

if TYPE_CHECKING:
    from lmact.hydra_app.app import HydraSweep


def _sweep() -> "HydraSweep":
    from lmact.hydra_app.app import current_sweep

    return current_sweep.get()


class _Plugin:
    def __init__(self, **settings: Any) -> None:
        pass

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        _sweep().setup(hydra_context, task_function, config)


class LmactSweeper(_Plugin, Sweeper):
    """Expands the grid and its arms, then checks, prices and merges all jobs before any starts."""

    def sweep(self, arguments: list[str]) -> list[JobReturn]:
        return _sweep().sweep()


class CheckingLauncher(_Plugin, Launcher):
    """Gives each batch of another sweeper the same checks, on its way to the chosen launcher."""

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Any:
        return _sweep().run_trials(job_overrides)


class LocalLauncher(_Plugin, Launcher):
    """Several jobs at a time on this machine: see `lmact.cluster.local`."""

    def setup(self, **_: Any) -> None:
        """The launch, which builds this launcher, has all that Hydra passes here."""

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Any:
        from lmact.hydra_app.app import as_job_return

        numbers = range(initial_job_idx, initial_job_idx + len(job_overrides))
        launcher = _sweep().launcher
        assert launcher
        return [as_job_return(each) for each in launcher.run_on_cluster(numbers)]


class SlurmLauncher(LocalLauncher):
    """Job arrays on SLURM: see `lmact.cluster.slurm`."""

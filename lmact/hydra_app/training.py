"""Trains an adapter where `hydra/launcher` says: what `lmact train` and `lmact.train` call."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lmact.cluster.slurm import Slurm
from lmact.cluster.training import train_on_slurm
from lmact.config.arguments import is_hydras
from lmact.config.building import TARGET, build
from lmact.config.keywords import read_call
from lmact.config.presets import LAUNCHER, Presets
from lmact.config.training import read_job
from lmact.errors import LmactError
from lmact.hydra_app.settings import CLUSTERS, launcher_node, refuse_secrets
from lmact.launch.training import train_here
from lmact.results.training import Training
from lmact.run.stopping import Stop, Stopped, stopping_on_signals
from lmact.run.training import TrainingJob
from lmact.terminal.output import showing_warnings
from lmact.terminal.progress import progress_bar


def train(
    overrides: Sequence[str] = (),
    *,
    out: str | Path,
    teacher: object = None,
    config_dir: str | Path | None = None,
    **settings: Any,
) -> Training:
    """Trains a LoRA adapter on a teacher's episodes, or continues to, and returns its record.

    Args:
        overrides: Settings as on the command line.
        out: The adapter's folder, which `model.adapter` then takes.
        teacher: A preset's name, a `Policy`, a `Run` or a run's folder. The default is the expert.
        config_dir: A folder with presets of your own.
        settings: Any config key, as `sweep` takes it, and `train={"tokens": ...}`. One adapter
            learns all the combinations of those that are lists.
    """
    arguments = read_call(overrides, settings, config_dir, sweeps=True)
    job = read_job(arguments, teacher, Path(out))
    slurm, stop = _slurm(Presets(arguments), job), Stop()
    with showing_warnings(), progress_bar() as bar, stopping_on_signals(stop):
        try:
            return train_on_slurm(job, slurm, stop, bar) if slurm else train_here(job, stop, bar)
        except Stopped:
            raise KeyboardInterrupt(
                f"{stop.reason}; the same call continues where it stopped"
            ) from None


def _slurm(presets: Presets, job: TrainingJob) -> Slurm | None:
    """None where this process trains, as it does for the local launcher too."""
    for key in filter(is_hydras, presets.arguments.overrides):
        if key != LAUNCHER and not key.startswith("hydra.launcher."):
            raise LmactError(f"{key} has no effect on training. Leave it out.")
    sources = [each.spec.source for each in job.settings]
    values = sources[0].config | {"launcher": launcher_node(presets, sources)}
    settings = presets.resolve(values, presets.compose(sources[0].composed))["launcher"]
    refuse_secrets(settings)
    target = str(settings.pop(TARGET))
    if target in CLUSTERS:
        cluster = build(CLUSTERS[target], settings, "hydra.launcher")
        return cluster if isinstance(cluster, Slurm) else None
    if not target.endswith(".BasicLauncher"):
        raise LmactError("Training takes hydra/launcher=slurm or slurm_gpu, or no launcher.")
    return None

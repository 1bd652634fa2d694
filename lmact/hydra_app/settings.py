"""Sees to it that each `hydra.*` setting either takes effect or is refused."""

import dataclasses
from collections.abc import Iterable
from enum import Enum
from typing import Annotated, Any

from annotated_types import Ge
from omegaconf import DictConfig, OmegaConf

from lmact.cluster.local import Local
from lmact.cluster.slurm import Slurm
from lmact.config.arguments import PARAMS, Arguments, Overrides, is_hydras, is_sweep
from lmact.config.building import TARGET, build, holds_text, setting_names, unknown
from lmact.config.grid import expand_sources
from lmact.config.placeholders import as_number, as_written, is_secret, map_leaves
from lmact.config.presets import Presets
from lmact.errors import LmactError
from lmact.results.labels import flatten
from lmact.run.spec import Source

PLUGINS = "hydra_plugins.lmact_plugins"
# The settings of each of our launchers.
CLUSTERS: dict[str, type[Local | Slurm]] = {
    f"{PLUGINS}.LocalLauncher": Local,
    f"{PLUGINS}.SlurmLauncher": Slurm,
}
_FILLED_IN = ("runtime", "overrides", "job.override_dirname", "job.config_name")
_LAUNCHES = "${output_dir}/.launches/"
_ADVICE = "output_dir=DIR chooses where results go, and hydra.sweep.dir where Hydra's own files go."


@dataclasses.dataclass(frozen=True, kw_only=True)
class _SweeperSettings:
    params: Any = None
    max_batch_size: Annotated[int, Ge(1)] | None = None


def launch_config(presets: Presets) -> DictConfig:
    """The config whose `hydra` node holds for the whole launch."""
    typed = presets.arguments.overrides
    for key, text in typed.items():
        if is_hydras(key) and is_sweep(text):
            raise LmactError(f"{key} holds for the whole launch: give it one value, no commas.")
        if key.removeprefix("hydra.").startswith((*_FILLED_IN, "job.id", "job.num")):
            raise LmactError(f"{key} is not a setting: Hydra fills it in.")
    config = presets.compose(presets.composed_by_hydra(typed, sweeps=False))
    raw: Any = OmegaConf.to_container(config.hydra)
    if "output_dir" not in config or not (config.hydra.runtime.choices.keys() >= {"task", "model"}):
        raise LmactError("A file for --config-name must begin with `defaults: [config, _self_]`.")
    if raw["run"]["dir"] != "${hydra.sweep.dir}":
        raise LmactError(f"hydra.run.dir has no effect, as every launch is a multirun. {_ADVICE}")
    if set(raw["help"].values()) != {""}:
        raise LmactError("hydra.help has no effect, as lmact has a help text of its own.")
    _check_keys(config, "sweeper")
    if is_ours(config):
        del raw["sweeper"][TARGET]
        build(_SweeperSettings, map_leaves(as_number, raw["sweeper"]), "hydra.sweeper")
    return config


def checked_sources(arguments: Arguments) -> list[Source]:
    """The runs of a command that is only looked at, with its `hydra.*` settings checked."""
    launch_config(presets := Presets(arguments))
    launcher_node(presets, sources := expand_sources(presets))
    return sources


def is_ours(config: DictConfig) -> bool:
    """Whether lmact's sweeper runs the sweep, and not one such as Optuna's."""
    return str(config.hydra.sweeper.get(TARGET)).startswith(PLUGINS)


def required_overrides(config: DictConfig, launch_id: str) -> list[str]:
    """What lmact adds to the command line before Hydra takes over."""
    # The grid is passed as overrides, or read by lmact's sweeper from each experiment.
    words = ["hydra.mode=MULTIRUN", f"++{PARAMS}=null"][: 1 + ("params" in config.hydra.sweeper)]
    # The same in every process and callback, and never that of another launch.
    folder: Any = OmegaConf.to_container(config.hydra.sweep)
    if folder["dir"] == _LAUNCHES + "LAUNCH":
        words.append(f"hydra.sweep.dir='{_LAUNCHES}{launch_id}'")
    if not is_ours(config):
        words.append(f"hydra.launcher.{TARGET}={PLUGINS}.CheckingLauncher")
    # Optuna's own default, which nobody typed, would search for the lowest score.
    if isinstance(config.hydra.sweeper.get("direction"), Enum):
        words.append("hydra.sweeper.direction=maximize")
    return words


def launcher_node(presets: Presets, sources: Iterable[Source]) -> dict[str, Any]:
    """The `hydra.launcher` of these runs, which must be the same for all."""
    choices = {str(each): each for each in (source.composed for source in sources)}
    first, *others = (_launcher_node(presets, composed) for composed in choices.values())
    if any(each != first for each in others):
        raise LmactError("hydra/launcher and its keys take one value for the whole launch.")
    return first


def refuse_secrets(launcher: dict[str, Any]) -> None:
    for key, value in launcher.items():
        if map_leaves(is_secret, value) != map_leaves(lambda _: False, value):
            raise LmactError(
                f"hydra.launcher.{key} holds a secret, which would be written into the job's "
                "files. Export it in this shell instead: jobs inherit the environment."
            )


def _launcher_node(presets: Presets, composed: Overrides) -> dict[str, Any]:
    """The rest of a run's `hydra` node must be that of the launch."""
    hydra = presets.tree(composed)["hydra"]
    launch = presets.tree(presets.composed_by_hydra(presets.arguments.overrides, sweeps=False))
    own, shared = flatten(hydra), flatten(launch["hydra"])
    for key in own | shared:
        free = key.startswith((*_FILLED_IN, "launcher", "sweeper.params"))
        if own.get(key) != shared.get(key) and not free:
            raise LmactError(f"hydra.{key} holds for the whole launch: set it outside the sweep.")
    _check_keys(presets.compose(composed), "launcher")
    node = {
        key: map_leaves(as_written if value and holds_text(Slurm, [key]) else as_number, value)
        for key, value in hydra["launcher"].items()
    }
    target = node.pop(TARGET, None)
    if target in CLUSTERS:
        for key in node.keys() - (known := setting_names(CLUSTERS[target])):
            raise unknown("key", key, known, "hydra.launcher.")
    return {TARGET: target, **node}


def _check_keys(config: DictConfig, part: str) -> None:
    node = config.hydra[part]
    if dataclasses.is_dataclass(schema := OmegaConf.get_type(node)):
        known = {field.name for field in dataclasses.fields(schema)} - {TARGET, "defaults"}
        for key in node.keys() - {TARGET, *known}:
            if not known:
                raise LmactError(
                    f"hydra.{part}.{key} needs hydra/launcher=slurm or local. Add one."
                )
            raise unknown("key", key, known, f"hydra.{part}.")

"""What Hydra's launchers are given in place of their own config loader."""

import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl, get_overrides_dirname
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf, open_dict

from lmact.errors import redact_tree
from lmact.launch.cluster.worker import JobFiles
from lmact.launch.placeholders import literal, map_leaves

if TYPE_CHECKING:
    from lmact.launch.grid import JobConfig


class CheckedConfigs(ConfigLoaderImpl):
    """Gives each job the config that was checked and priced, as it is stored with the run.

    A job that waited for days does not compose it again from files that may have changed.
    """

    def __init__(self, search_path: ConfigSearchPath, folder: Path) -> None:
        super().__init__(search_path)
        self._folder = folder
        self.documents: dict[int, dict[str, Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Another process reads its one document from the job's files."""
        return {**vars(self), "documents": {}}

    def add(self, number: int, stored: dict[str, Any], origin: "JobConfig") -> list[str]:
        """Returns the overrides by which a launcher asks for this config."""
        own = {k: v for k, v in origin.overrides.items() if not k.startswith(("hydra.", "hydra/"))}
        words = [f"~{key}" if text is None else f"{key}={text}" for key, text in own.items()]
        self.documents[number] = {"config": stored, "choices": origin.choices, "overrides": words}
        return [*words, f"hydra.job.num={number}"]

    def load_sweep_config(
        self, master_config: DictConfig, sweep_overrides: list[str]
    ) -> DictConfig:
        files = JobFiles(self._folder, int(sweep_overrides[-1].partition("=")[2]))
        document = self.documents.get(files.number) or yaml.safe_load(files.config.read_bytes())
        launch = {"folder": str(files.launch), "number": files.number}
        config = copy.deepcopy(master_config)
        with open_dict(config):
            own = document["config"] | {"launch": launch, "output_dir": config.output_dir}
            config.update(map_leaves(literal, own))
            config.hydra.runtime.choices = document["choices"]
        config.hydra.overrides.task = document["overrides"]
        config.hydra.job.override_dirname = get_overrides_dirname(
            OverridesParser.create().parse_overrides(document["overrides"]),
            **config.hydra.job.config.override_dirname,
        )
        return config


class _RebuiltCallbacks(Callbacks):
    def __init__(self, built: Callbacks, config: DictConfig) -> None:
        self.callbacks, self._config = built.callbacks, config

    def __reduce__(self) -> tuple[Any, ...]:
        return Callbacks, (self._config,)


def portable(callbacks: Callbacks, config: DictConfig) -> Callbacks:
    """Callbacks that were given a secret are built anew in each process, and never pickled."""
    settings = OmegaConf.to_container(config.hydra.callbacks, resolve=True)
    return callbacks if redact_tree(settings) == settings else _RebuiltCallbacks(callbacks, config)

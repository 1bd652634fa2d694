"""What Hydra's launchers are given in place of their own config loader."""

import copy
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf, open_dict

from lmact.cluster.worker import JobFiles
from lmact.config.arguments import is_hydras
from lmact.config.placeholders import literal, map_leaves
from lmact.errors import redact, redact_tree
from lmact.jobs import Job


class CheckedConfigs:
    """Gives each job the config that was checked and priced, as it is stored with the run.

    A job that waited for days does not compose it again from files that may have changed.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.documents: dict[int, dict[str, Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Another process reads its one document from the job's files."""
        return {**vars(self), "documents": {}}

    def add(self, number: int, job: Job) -> list[str]:
        """Returns the overrides by which a launcher asks for the job's config."""
        source = job.spec.source
        words = [redact(each) for each in source.words() if not is_hydras(each.lstrip("~"))]
        self.documents[number] = {
            "config": job.config,
            "choices": source.choices,
            "overrides": words,
        }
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
        naming = config.hydra.job.config.override_dirname
        named = (w for w in document["overrides"] if w.partition("=")[0] not in naming.exclude_keys)
        name = naming.item_sep.join(sorted(named)).replace("=", naming.kv_sep)
        config.hydra.job.override_dirname = name
        return config


class _RebuiltCallbacks:
    def __init__(self, built: object, config: DictConfig) -> None:
        self._built, self._config = built, config

    def __getattr__(self, name: str) -> Any:
        return getattr(self._built, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self._built), (self._config,)


def portable(callbacks: Any, config: DictConfig) -> Any:
    """Callbacks that were given a secret are built anew in each process, and never pickled."""
    settings = OmegaConf.to_container(config.hydra.callbacks, resolve=True)
    return callbacks if redact_tree(settings) == settings else _RebuiltCallbacks(callbacks, config)

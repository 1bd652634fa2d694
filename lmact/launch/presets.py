"""Hydra's config groups: which presets there are, and what they compose to."""

import copy
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lmact.errors import LmactError
from lmact.files import CONF
from lmact.launch.suggestions import unknown

LAUNCHER = "hydra/launcher"


class Presets:
    def __init__(self, config_dirs: Sequence[Path] = ()) -> None:
        self._own_dirs = config_dirs
        self._composed: dict[tuple[tuple[str, str], ...], dict[str, Any]] = {}

    def options(self, group: str) -> list[str]:
        if not re.fullmatch(r"[\w-]+(/[\w-]+)*", group):
            return []
        files = (path for root in (CONF, *self._own_dirs) for path in (root / group).glob("*.yaml"))
        return sorted({path.stem for path in files} | ({"basic"} if group == LAUNCHER else set()))

    def resolve(self, group: str, typed: object) -> str:
        """The preset's own name, whatever the letter case, dashes and underscores typed."""
        options, name = self.options(group), str(typed)
        if typed is None and group == "experiment":
            return "null"
        if name in options:
            self._refuse_hidden(group, name)
            return name
        wanted = _plain(name.removeprefix("submitit") if group == LAUNCHER else name)
        for option in options:
            if _plain(option) == wanted:
                return self.resolve(group, option)
        error = unknown(group, name, options)
        if group == "model":
            hint = "For any other model use model=api model.id=ID or model=hf model.id=ID."
            raise LmactError(f"{error} {hint}")
        raise error

    def compose(self, choices: Mapping[str, str]) -> dict[str, Any]:
        """A fresh copy of the config, with interpolations not yet resolved."""
        key = tuple(choices.items())
        if key not in self._composed:
            self._composed[key] = self._compose([f"{group}={name}" for group, name in key])
        return copy.deepcopy(self._composed[key])

    def _compose(self, overrides: list[str]) -> dict[str, Any]:
        folders = ",".join(f"'file://{folder}'" for folder in self._own_dirs)
        # The caller may be a Hydra application itself, whose own state must survive.
        callers, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None
        try:
            with initialize_config_dir(str(CONF), version_base="1.3"):
                searchpath = [f"hydra.searchpath=[{folders}]"] if folders else []
                config = compose("config", searchpath + overrides, return_hydra_config=True)
        except (
            HydraException,
            OmegaConfBaseException,
            yaml.YAMLError,
            ValueError,
            OSError,
        ) as error:
            cause = " ".join(str(error).partition("Config search path")[0].split())
            raise LmactError(f"Cannot load {' '.join(overrides)}: {cause}") from None
        finally:
            GlobalHydra.instance().hydra = callers
        tree = cast(dict[str, Any], OmegaConf.to_container(config))
        hydra = tree["hydra"]
        tree["hydra"] = {"launcher": hydra["launcher"], "sweeper": hydra["sweeper"]}
        for group in ("task", "model"):
            if isinstance(tree.get(group), dict):
                tree[group].setdefault("name", hydra["runtime"]["choices"][group])
        return tree

    def _refuse_hidden(self, group: str, name: str) -> None:
        """Hydra would silently prefer the built-in preset to the user's file."""
        relative = Path(group, f"{name}.yaml")
        for root in self._own_dirs:
            if root != CONF and (root / relative).exists() and (CONF / relative).exists():
                raise LmactError(f"{root / relative} has a built-in preset's name. Rename it.")


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())

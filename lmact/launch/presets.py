"""Hydra's config groups: which presets there are, and what they compose to."""

import copy
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import IConfigRepository
from hydra._internal.utils import create_config_search_path
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from lmact.errors import LmactError, redact
from lmact.launch.arguments import (
    PARAMS,
    Arguments,
    Overrides,
    is_sweep,
    read_value,
    sweep_values,
    to_text,
)
from lmact.launch.building import unknown
from lmact.launch.config_files import searching
from lmact.launch.placeholders import as_written
from lmact.system import CONF

LAUNCHER = "hydra/launcher"
_REQUIRED = ("task", "model", "method", "prompt", LAUNCHER, "hydra/sweeper")
_OTHER_NAMES = {
    "hydra/launcher=submititslurm": "slurm",
    "hydra/launcher=submititslurmgpu": "slurm_gpu",
    "hydra/launcher=submititlocal": "local",
    "hydra/sweeper=basic": "lmact",
}
# Hydra refuses a new key anywhere else in its own config.
_OPEN = re.compile(r"(?!hydra\.)|hydra\.(launcher|sweeper|callbacks|job\.env_set|\w+_logging)\.")


class Presets:
    """Composes with Hydra, once for each choice of presets however many jobs share it."""

    def __init__(self, arguments: Arguments) -> None:
        self.arguments = arguments
        # A user's classes may lie beside their YAML files or in the working directory.
        folders = [*arguments.config_dirs, Path.cwd()] if arguments.config_dirs else []
        sys.path += [each for each in dict.fromkeys(map(str, folders)) if each not in sys.path]
        setup_globals()
        with searching(arguments.config_dirs):
            self.loader = ConfigLoaderImpl(create_config_search_path(str(CONF)))
        # Holds what resolvers have cached, so that `${now:...}` is the same in every job.
        self.resolver_cache = OmegaConf.create()
        self._options: dict[str, list[str]] = {}
        self._composed: dict[tuple[str, ...], tuple[DictConfig, Any]] = {}

    def options(self, group: str) -> list[str]:
        """Empty for a key that is no config group."""
        if group not in self._options and re.fullmatch(r"[\w-]+(/[\w-]+)*", group):
            self._options[group] = self._repository.get_group_options(group)
        return self._options.get(group, [])

    @cached_property
    def _repository(self) -> IConfigRepository:
        """The loader would make this again for each key, at a sixth of the time of a launch."""
        path = self.arguments.overrides.get("hydra.searchpath")
        words, name = [f"hydra.searchpath={path}"] * bool(path), self.arguments.config_name
        with explaining(f"{name}.yaml", ValueError):
            return self.loader._parse_overrides_and_create_caching_repo(name, words)[1]

    def name(self, group: str, typed: object) -> str | None:
        """The preset's own name, whatever the letter case, dashes and underscores typed."""
        options, name = self.options(group), as_written(typed)
        if typed is None and group not in _REQUIRED:
            return None
        if name not in options:
            name = next((each for each in options if _plain(each) == _plain(name)), name)
        own = [root / group / f"{name}.yaml" for root in self.arguments.config_dirs if root != CONF]
        if file := next(filter(Path.exists, own), None):
            # Hydra would silently prefer the built-in preset to the user's file.
            if (CONF / group / file.name).exists():
                raise LmactError(f"{file} has a built-in preset's name. Rename it.")
        elif (name := _OTHER_NAMES.get(f"{group}={_plain(name)}", name)) not in options:
            hint = " For any other model use model=api model.id=ID or model=hf model.id=ID."
            raise LmactError(f"{unknown(group, name, options)}{hint * (group == 'model')}")
        return name

    def words(self, overrides: Overrides) -> list[str]:
        """The overrides as Hydra wants them: with presets' own names, and a + where it is due."""
        words = []
        for key, text in overrides.items():
            if self.options(key):
                values = sweep_values(key, text, self.options(key))
                names = [to_text(self.name(key, each and read_value(each))) for each in values]
                listed = (CONF / key).is_dir() or key.startswith("hydra/")
                plus = "+" * (key in self.arguments.added and not listed)
                words.append(f"~{key}" if names == ["null"] else f"{plus}{key}={','.join(names)}")
            elif "/" in key:
                raise unknown("config group", key, [LAUNCHER, "hydra/sweeper", "hydra/callbacks"])
            elif text is None:
                # Hydra cannot delete a key that is absent or null.
                words += [f"{key}=null"] if key == PARAMS else [f"++{key}=0", f"~{key}"]
            else:
                words.append(f"{'++' * bool(_OPEN.match(key) and not is_sweep(text))}{key}={text}")
        return words

    def composed_by_hydra(self, overrides: Overrides, *, sweeps: bool = True) -> Overrides:
        """Those that choose a preset or set a `hydra.*` key."""
        return {
            key: text
            for key, text in overrides.items()
            if (self.options(key) or key.startswith(("hydra.", "hydra/")))
            and (sweeps or not is_sweep(text))
        }

    def compose(self, overrides: Overrides, name: str = "") -> DictConfig:
        """The config for these presets and `hydra.*` settings. It is shared: do not change it."""
        return self._compose(overrides, name)[0]

    def tree(self, overrides: Overrides, name: str = "") -> dict[str, Any]:
        """A copy of that config as plain data, with interpolations not yet resolved."""
        return cast(dict[str, Any], copy.deepcopy(self._compose(overrides, name)[1]))

    def resolve(self, values: dict[str, Any], composed: DictConfig) -> dict[str, Any]:
        """Resolves a job's settings, which may refer to the `hydra` node of `composed`."""
        if "${" not in str(values):
            return values
        resolved, key = {}, "the config"
        config, callers = OmegaConf.masked_copy(composed, "hydra"), HydraConfig.instance().cfg
        try:
            with open_dict(config):
                config.update(values)
            OmegaConf.copy_cache(self.resolver_cache, config)
            HydraConfig.instance().set_config(config)
            for key in values:
                resolved[key] = _as_data(config.get(key, "???"))
        except OmegaConfBaseException as error:
            cause = str(error).splitlines()[0]
            raise LmactError(redact(f"Cannot resolve {error.full_key or key}: {cause}")) from None
        finally:
            HydraConfig.instance().cfg = callers
        OmegaConf.copy_cache(config, self.resolver_cache)
        return resolved

    def _compose(self, overrides: Overrides, name: str) -> tuple[DictConfig, Any]:
        name, words = name or self.arguments.config_name, self.words(overrides)
        if (key := (name, *sorted(words))) not in self._composed:
            with explaining(" ".join(words) or f"{name}.yaml", ValueError, KeyError):
                config = self.loader.load_configuration(name, words, RunMode.RUN)
            tree = cast(dict[str, Any], OmegaConf.to_container(config))
            for group, field in (("task", "name"), ("model", "name"), ("method", "preset")):
                if isinstance(tree.get(group), dict):
                    tree[group].setdefault(field, config.hydra.runtime.choices.get(group))
            self._composed[key] = config, tree
        return self._composed[key]


@contextmanager
def explaining(what: str, *more: type[Exception]) -> Iterator[None]:
    """Turns Hydra's and OmegaConf's errors, and `more`, into one line."""
    kinds: tuple[type[Exception], ...]
    kinds = (HydraException, OmegaConfBaseException, yaml.YAMLError, *more)
    try:
        yield
    except kinds as error:
        causes = (
            str(each).partition("Config search path")[0]
            for each in (error, error.__cause__)
            if each
        )
        cause = " ".join(
            " ".join(causes).partition("To append")[0].partition("full_key")[0].split()
        )
        raise LmactError(redact(f"Cannot load {what}: {cause}")) from None


def _as_data(node: Any) -> Any:
    return OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())

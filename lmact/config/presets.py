"""Hydra's config groups: which presets there are, and what they compose to."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.object_type import ObjectType
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException
from hydra.types import RunMode
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from lmact.config.arguments import (
    PARAMS,
    Arguments,
    Overrides,
    RunOverrides,
    Value,
    is_hydras,
    is_sweep,
    read_value,
    sweep_values,
    to_text,
)
from lmact.config.building import unknown
from lmact.config.files import searching
from lmact.config.placeholders import as_written, map_leaves
from lmact.errors import LmactError, redact
from lmact.system import CONF

LAUNCHER = "hydra/launcher"
_REQUIRED = ("task", "model", "method", "prompt", LAUNCHER, "hydra/sweeper")
# Names that users of Hydra's submitit plug-in know.
_OTHER_NAMES = {"hydra/launcher=submititslurm": "slurm", "hydra/launcher=submititlocal": "local"}
# Hydra refuses a new key anywhere else in its own config.
_OPEN = re.compile(r"(?!hydra\.)|hydra\.(launcher|sweeper|callbacks|job\.env_set|\w+_logging)\.")


class _Composer:
    """Hydra's config loader for one search path, and all that it has composed."""

    def __init__(self, arguments: Arguments) -> None:
        with own_hydra_state(arguments):
            hydra.initialize_config_dir(str(CONF), "lmact", version_base="1.3")
            self.loader = GlobalHydra.instance().config_loader()
        self.options: dict[str, list[str]] = {}
        self.composed: dict[tuple[str, ...], tuple[DictConfig, Any]] = {}


@lru_cache(maxsize=1)
def _built_in(last_edit: int) -> _Composer:
    """Composing takes far longer than a short run, so the calls of one process share it."""
    return _Composer(Arguments())


class Presets:
    """Composes with Hydra, once for each choice of presets however many jobs share it."""

    def __init__(self, arguments: Arguments) -> None:
        self.arguments = arguments
        # A user's classes may lie beside their YAML files or in the working directory.
        folders = [*arguments.config_dirs, Path.cwd()] if arguments.config_dirs else []
        sys.path += [each for each in dict.fromkeys(map(str, folders)) if each not in sys.path]
        self._search_path = arguments.overrides.get("hydra.searchpath")
        if arguments.config_dirs or self._search_path:
            self._composer = _Composer(arguments)
        else:
            self._composer = _built_in(max(each.stat().st_mtime_ns for each in _built_in_files()))
        # Holds what resolvers have cached, so that `${now:...}` is the same in every job.
        self.resolver_cache = OmegaConf.create()

    def options(self, group: str) -> list[str]:
        """Empty for a key that is no config group."""
        known = self._composer.options
        if group not in known and re.fullmatch(r"[\w-]+(/[\w-]+)*", group):
            known[group] = self._list_options(group)
        return known.get(group, [])

    def _list_options(self, group: str) -> list[str]:
        loader, name = self._composer.loader, self.arguments.config_name
        if self._search_path or name != "config":
            words = [f"hydra.searchpath={self._search_path}"] if self._search_path else []
            with explaining(f"{name}.yaml", ValueError):
                return loader.get_group_options(group, config_name=name, overrides=words)
        # Asking the loader would read the primary config again for each key.
        sources = (source for source in loader.get_sources() if source.is_group(group))
        return sorted(
            {each for source in sources for each in source.list(group, ObjectType.CONFIG)}
        )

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

    def composed_by_hydra(
        self, overrides: Overrides | RunOverrides, *, sweeps: bool = True
    ) -> Overrides:
        """Those that choose a preset or set a `hydra.*` key."""
        return {
            key: text
            for key, text in overrides.items()
            if not isinstance(text, Value)
            and (self.options(key) or is_hydras(key))
            and (sweeps or not is_sweep(text))
        }

    def compose(self, overrides: Overrides, name: str = "") -> DictConfig:
        """The config for these presets and `hydra.*` settings. It is shared: do not change it."""
        return self._compose(overrides, name)[0]

    def tree(self, overrides: Overrides, name: str = "") -> dict[str, Any]:
        """A copy of that config as plain data, with interpolations not yet resolved."""
        return cast(
            dict[str, Any], map_leaves(lambda leaf: leaf, self._compose(overrides, name)[1])
        )

    def resolve(self, values: dict[str, Any], composed: DictConfig) -> dict[str, Any]:
        """Resolves a job's settings, which may refer to the `hydra` node of `composed`."""
        texts: list[bool] = []
        map_leaves(lambda leaf: texts.append(isinstance(leaf, str) and "${" in leaf), values)
        if not any(texts):
            return values
        # OmegaConf takes no objects, so a name stands in for each.
        objects: dict[str, object] = {}

        def hide(leaf: object) -> object:
            if leaf is None or type(leaf) in (str, int, float, bool):
                return leaf
            objects[name := f"<object {id(leaf)}>"] = leaf
            return name

        resolved, key = {}, "the config"
        config, callers = OmegaConf.masked_copy(composed, "hydra"), HydraConfig.instance().cfg
        try:
            with open_dict(config):
                config.update(map_leaves(hide, values))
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
        return cast(dict[str, Any], map_leaves(lambda leaf: objects.get(leaf, leaf), resolved))

    def _compose(self, overrides: Overrides, name: str) -> tuple[DictConfig, Any]:
        name, words = name or self.arguments.config_name, self.words(overrides)
        if (key := (name, *sorted(words))) not in self._composer.composed:
            with explaining(" ".join(words) or f"{name}.yaml", ValueError, KeyError):
                config = self._composer.loader.load_configuration(name, words, RunMode.RUN)
            tree = cast(dict[str, Any], OmegaConf.to_container(config))
            for group, field in (("task", "name"), ("model", "name"), ("method", "preset")):
                if isinstance(tree.get(group), dict):
                    tree[group].setdefault(field, config.hydra.runtime.choices.get(group))
            self._composer.composed[key] = config, tree
        return self._composer.composed[key]


@lru_cache(maxsize=1)
def _built_in_files() -> list[Path]:
    return list(CONF.rglob("*.yaml"))


@contextmanager
def own_hydra_state(arguments: Arguments) -> Iterator[None]:
    """Lets Hydra start afresh with the user's folders, also inside a caller's own application."""
    running, config, version = (
        GlobalHydra.instance(),
        HydraConfig.instance(),
        VersionBase.instance(),
    )
    before = running.hydra, config.cfg, version.version_base, JobRuntime().get("name")
    running.hydra = None
    try:
        with searching(arguments.config_dirs):
            yield
    finally:
        running.hydra, config.cfg, version.version_base, name = before
        JobRuntime().set("name", name)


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

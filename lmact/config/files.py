"""Hydra plug-ins that find and read the YAML files in a user's --config-dir."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import OmegaConf
from omegaconf._utils import get_yaml_loader

from lmact.config.placeholders import as_written, keep_spelling, map_leaves, withhold
from lmact.errors import LmactError, redact
from lmact.system import CONF
from lmact.text import decode

_MOST_LEVELS = 30
_MOST_VALUES = 20_000
_folders: ContextVar[Sequence[Path]] = ContextVar("folders", default=())


@contextmanager
def searching(folders: Sequence[Path]) -> Iterator[None]:
    """A search path that Hydra builds in here includes the folders."""
    for plugin in (UserFolders, UserFiles):
        Plugins.instance().register(plugin)
    token = _folders.set([folder for folder in folders if folder != CONF])
    try:
        yield
    finally:
        _folders.reset(token)


class UserFolders(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for folder in _folders.get():
            search_path.append("--config-dir", f"lmact://{folder}")


class UserFiles(ConfigSource):
    """Like Hydra's reader, but it names a file's fault and puts placeholders where they are due."""

    @staticmethod
    def scheme() -> str:
        return "lmact"

    def available(self) -> bool:
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        return Path(self.path, config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return self._file(config_path).is_file()

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        entries = [*Path(self.path, config_path).iterdir()]
        groups = {each.name for each in entries if each.is_dir() and each.name != "__pycache__"}
        configs = {each.stem for each in entries if each.suffix == ".yaml" and each.is_file()}
        kinds = {ObjectType.GROUP: groups, ObjectType.CONFIG: configs}
        return sorted(kinds[results_filter] if results_filter else groups | configs)

    def _file(self, config_path: str) -> Path:
        return Path(self.path, f"{config_path.removesuffix('.yaml')}.yaml")

    def load_config(self, config_path: str) -> ConfigResult:
        path = self._file(config_path)
        try:
            text = decode(path.read_bytes(), str(path))
            content = _read(text, is_experiment := config_path.startswith("experiment/"))
            config = OmegaConf.create(content)
        except (OSError, ValueError, yaml.YAMLError) as error:
            cause = redact(" ".join(str(error).split()))
            raise LmactError(f"Cannot read {path}: {cause}") from None
        # Hydra looks for this comment only above all else, so that even `---` hides it.
        header = re.search(r"^(?:--- *)?#\s*@package\s+(\S+)", text, re.MULTILINE)
        package = header[1] if header else "_global_" if is_experiment else None
        source = f"{self.scheme()}://{self.path}"
        return ConfigResult(self.provider, source, config, {"package": package})


def _read(text: str, is_experiment: bool) -> dict[str, Any]:
    loader = get_yaml_loader()(text)
    loader.name = "this file"
    try:
        root = loader.get_single_node()
    except RecursionError:
        raise ValueError(f"it is nested more than {_MOST_LEVELS} levels deep") from None
    if not isinstance(root, yaml.MappingNode):
        if root or is_experiment:
            raise ValueError("it holds no settings, which are lines of the form `key: value`")
        return {}
    # Aliases are followed, since OmegaConf will copy what they refer to.
    nodes: list[tuple[yaml.Node, int]] = [(root, 0)]
    for node, level in nodes:
        if level > _MOST_LEVELS:
            raise ValueError(f"it is nested more than {_MOST_LEVELS} levels deep")
        if len(nodes) > _MOST_VALUES:
            raise ValueError(f"it has more than {_MOST_VALUES:,} values once aliases are expanded")
        if isinstance(node, yaml.MappingNode):
            nodes += [(value, level + 1) for _, value in node.value]
        elif isinstance(node, yaml.SequenceNode):
            nodes += [(item, level + 1) for item in node.value]
        else:
            value = loader.construct_object(node)
            loader.constructed_objects[node] = keep_spelling(node.value, value) or withhold(value)
    content = dict(loader.construct_document(root))
    if "defaults" in content:
        content["defaults"] = map_leaves(
            lambda name: name and as_written(name), content["defaults"]
        )
    return content

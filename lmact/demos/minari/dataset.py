"""Reads a dataset through Minari's storage classes.

`minari.load_dataset` is avoided, because it may build the stored environment spec, which imports
and calls whatever the file names. Here the spec is only ever JSON.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gymnasium import Space

from lmact.errors import LmactError, missing_extra
from lmact.tasks.gym.spaces import unstack

_METADATA = "metadata.json"
_LARGEST_METADATA_BYTES = 64 << 20
_MOST_EPISODES = 1_000_000


def find_dataset(path: Path) -> Path | None:
    """The data/ folder, given that or the dataset's own folder."""
    return next((each for each in (path / "data", path) if (each / _METADATA).is_file()), None)


@dataclass(frozen=True, kw_only=True)
class Recording:
    """How the dataset says that its environment was made."""

    id: str | None
    kwargs: dict[str, Any]
    step_limit: int | None
    wrappers: list[str]


@dataclass(frozen=True, kw_only=True)
class Episode:
    seed: int | None
    # The observation before each action.
    observations: list[Any]
    actions: list[Any]
    rewards: list[float]
    terminated: bool


@contextmanager
def reading(where: object) -> Iterator[None]:
    try:
        yield
    except LmactError:
        raise
    except ImportError:
        raise missing_extra("Reading a Minari dataset", "minari") from None
    # Minari checks its files with assertions, and each of its formats has errors of its own.
    except Exception as error:
        raise LmactError(
            f"Cannot read {where} ({type(error).__name__}: {str(error)[:300]}). The dataset is "
            "cut short or damaged: record or download it again."
        ) from None


def _read_metadata(folder: Path) -> dict[str, Any]:
    with (folder / _METADATA).open("rb") as file:
        return dict(json.loads(file.read(_LARGEST_METADATA_BYTES)))


def read_recording(folder: Path) -> Recording:
    with reading(folder / _METADATA):
        spec = json.loads(_read_metadata(folder).get("env_spec") or "{}")
        limit = spec.get("max_episode_steps")
        return Recording(
            id=str(spec["id"]) if spec.get("id") else None,
            kwargs=dict(spec.get("kwargs") or {}),
            step_limit=limit if isinstance(limit, int) and limit > 0 else None,
            wrappers=[str(each["name"]) for each in spec.get("additional_wrappers") or ()],
        )


class Dataset:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with reading(folder / _METADATA):
            from minari.dataset._storages import get_minari_storage
            from minari.dataset.minari_storage import is_image_space
            from minari.serialization import deserialize_space

            metadata = _read_metadata(folder)
            self.observation_space: Space[Any] = deserialize_space(metadata["observation_space"])
            self.action_space: Space[Any] = deserialize_space(metadata["action_space"])
            self.size = int(metadata["total_episodes"])
            if not 1 <= self.size <= _MOST_EPISODES:
                raise LmactError(f"{folder} must hold 1 to {_MOST_EPISODES:,} episodes.")
            jpeg = bool(metadata.get("jpeg_encoding", True))
            self.lossy = jpeg and is_image_space(self.observation_space)
            self._hdf5 = metadata["data_format"] == "hdf5"
            storage = get_minari_storage(metadata["data_format"])
        with reading(folder):
            self._storage = storage(folder, self.observation_space, self.action_space, jpeg)

    def where(self, index: int) -> str:
        return (
            f"episode {index} in {self.folder / ('main_data.hdf5' if self._hdf5 else str(index))}"
        )

    def episode(self, index: int) -> Episode:
        with reading(self.where(index)):
            (about,) = self._storage.get_episode_metadata([index])
            (data,) = self._storage.get_episodes([index])
            observations = unstack(self.observation_space, data["observations"])[:-1]
            lengths = {len(observations), len(data["actions"]), len(data["rewards"])}
            if len(lengths | {about.get("total_steps", len(observations))}) > 1:
                raise ValueError("its observations, actions and rewards differ in number")
            seed = about.get("seed")
            return Episode(
                seed=None if seed is None or about.get("options") else int(seed),
                observations=observations,
                actions=list(data["actions"]),
                rewards=[float(reward) for reward in data["rewards"]],
                terminated=bool(data["terminations"][-1]),
            )

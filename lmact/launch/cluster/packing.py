"""Turns a job into a small file without secrets, and back."""

import dataclasses
import inspect
import io
import json
import os
import pickle
from functools import cache, cached_property
from typing import Any

import cloudpickle

from lmact.demos.pool import EmptyPool
from lmact.demos.sources import open_pool
from lmact.errors import LmactError, redact
from lmact.launch.jobs import Job

# Settings that hold a secret, such as an address with a key, travel in this variable.
WITHHELD = "LMACT_WITHHELD"


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, withheld: list[str]) -> None:
        super().__init__(file)
        self._withheld = withheld
        self._is_secret = cache(lambda text: redact(text) != text)

    def persistent_id(self, value: object) -> int | None:
        if not (isinstance(value, str) and self._is_secret(value)):
            return None
        if value not in self._withheld:
            self._withheld.append(value)
        return self._withheld.index(value)

    def reducer_override(self, value: object) -> Any:
        """Leaves out what a dataclass has cached, which may be large or hold a key."""
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            whole = getattr(value, "__dict__", {})
            state = {
                name: item
                for name, item in whole.items()
                if not isinstance(inspect.getattr_static(type(value), name, None), cached_property)
            }
            if len(state) < len(whole):
                return object.__new__, (type(value),), state
        return super().reducer_override(value)


class _Unpacker(pickle.Unpickler):
    def persistent_load(self, number: int) -> str:
        if WITHHELD not in os.environ:
            raise LmactError("the job did not inherit the environment: do not limit SLURM's export")
        return str(json.loads(os.environ[WITHHELD])[number])


def pack(job: Job, withheld: list[str]) -> bytes:
    """Adds the job's secrets to `withheld`. The pool stays behind, to be opened again."""
    file = io.BytesIO()
    light = dataclasses.replace(job, spec=dataclasses.replace(job.spec, pool=EmptyPool()))
    try:
        _Packer(file, withheld).dump((light, job.spec.identity))
    except (pickle.PicklingError, TypeError) as error:
        raise LmactError(
            f"task={job.spec.task.name} model={job.spec.policy.name} cannot be sent to another "
            f"process ({error}). Keep only settings in their fields, or leave out hydra/launcher."
        ) from None
    return file.getvalue()


def unpack(packed: bytes) -> Job:
    loaded: tuple[Job, dict[str, Any]] = _Unpacker(io.BytesIO(packed)).load()
    job, identity = loaded
    spec = job.spec
    spec.task.check()
    spec = dataclasses.replace(spec, pool=open_pool(spec.task, spec.modality, spec.demos))
    # Results from another Stockfish, say, must not be stored under the launch's identity.
    for key in identity | spec.identity:
        if (here := spec.identity.get(key)) != (there := identity.get(key)):
            raise LmactError(
                f"the job's {key} is {here}, but at its launch it was {there}; every node needs "
                "the same programs and files"
            )
    return dataclasses.replace(job, spec=spec)

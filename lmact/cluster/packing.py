"""Turns a job into a small file without secrets, and back."""

import dataclasses
import inspect
import io
import pickle
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import cloudpickle

from lmact.config.placeholders import export_secret, is_secret, read_secret
from lmact.demos.pool import EmptyPool
from lmact.errors import LmactError
from lmact.jobs import Job
from lmact.run.pools import open_demonstrations


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def persistent_id(self, value: object) -> str | None:
        """Text with a secret, such as an address with a key, travels in the environment."""
        return export_secret(value) if isinstance(value, str) and self._is_secret(value) else None

    @cached_property
    def _is_secret(self) -> Callable[[str], bool]:
        return cache(is_secret)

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
    def persistent_load(self, name: str) -> str:
        return read_secret(name)


def dumps(value: Any) -> bytes:
    _Packer(file := io.BytesIO()).dump(value)
    return file.getvalue()


def loads(packed: bytes) -> Any:
    return _Unpacker(io.BytesIO(packed)).load()


def pack(job: Job) -> bytes:
    """The pool stays behind, to be opened again."""
    light = dataclasses.replace(job, spec=dataclasses.replace(job.spec, pool=EmptyPool()))
    try:
        return dumps((light, job.spec.identity))
    except (pickle.PicklingError, TypeError) as error:
        raise LmactError(
            f"task={job.spec.task.name} model={job.spec.policy.name} cannot be sent to another "
            f"process ({error}). Keep only settings in their fields, or leave out hydra/launcher."
        ) from None


def unpack(packed: bytes) -> Job:
    loaded: tuple[Job, dict[str, Any]] = loads(packed)
    job, identity = loaded
    spec = job.spec
    spec.task.check()
    spec = dataclasses.replace(spec, pool=open_demonstrations(spec))
    # Results from another Stockfish, say, must not be stored under the launch's identity.
    for key in identity | spec.identity:
        if (here := spec.identity.get(key)) != (there := identity.get(key)):
            raise LmactError(
                f"the job's {key} is {here}, but at its launch it was {there}; every node needs "
                "the same programs and files"
            )
    return dataclasses.replace(job, spec=spec)

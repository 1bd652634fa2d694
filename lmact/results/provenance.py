"""What produced a run, besides its settings. It is stored with the run as provenance.json."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from lmact.errors import LmactError, redact_tree
from lmact.models.base import Served
from lmact.results.folder import RunFolder
from lmact.results.journal import check_format
from lmact.system import write_atomically

FORMAT_VERSION = 1
_NAME = "provenance.json"


class GitState(TypedDict):
    commit: str
    # Whether any tracked file differed from that commit.
    dirty: bool


@dataclass(kw_only=True)
class Software:
    """What played a run: lmact, Python and libraries by their versions, and the user's code."""

    versions: dict[str, str]
    git: GitState | None = None


@dataclass(kw_only=True)
class Provenance:
    # The command, or the call, that last played it.
    command: str = ""
    # Each that played a part of it, the latest last.
    software: list[Software] = field(default_factory=list)
    # The user's folders on Python's path, such as a --config-dir, where its classes are found.
    import_paths: list[str] = field(default_factory=list)
    # The run's `variant` when it was begun, and the keys that its command set.
    variant: dict[str, Any] = field(default_factory=dict)
    given: list[str] = field(default_factory=list)
    # The digest of each of the user's functions and constants that it ran, by name.
    code: dict[str, str] = field(default_factory=dict)
    # By role, the servers that are known to hold its weights.
    served: dict[str, list[Served]] = field(default_factory=dict)
    # The other series that the user has declared to be this one, with `on_change=continue`.
    continued_by: list[str] = field(default_factory=list)


def read_provenance(folder: RunFolder) -> Provenance | None:
    path = folder.path / _NAME
    try:
        document = json.loads(path.read_bytes())
        check_format(path, document, FORMAT_VERSION)
        return _ADAPTER.validate_python(document)
    except FileNotFoundError:
        return None
    except (ValidationError, ValueError, TypeError, AttributeError):
        raise LmactError(f"{path} is damaged. Restore it, or delete it.") from None


def write_provenance(folder: RunFolder, provenance: Provenance) -> None:
    document = {"format_version": FORMAT_VERSION, **redact_tree(asdict(provenance))}
    write_atomically(folder.path / _NAME, json.dumps(document, indent=1) + "\n")


_ADAPTER = TypeAdapter(Provenance)

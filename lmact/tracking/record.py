"""wandb.json: which W&B run a folder belongs to, and what that run already holds."""

import json
import logging
import uuid
from dataclasses import asdict, dataclass, field
from pathlib import Path

from lmact.results.journal import check_format
from lmact.system import write_atomically

FORMAT_VERSION = 1
OFFLINE = "offline"


@dataclass(kw_only=True)
class Record:
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    group: str | None = None
    # The digest of what was last logged in full, and where: a server's address, or OFFLINE.
    logged: str | None = None
    logged_to: str | None = None
    # For each copy of the run, the episode in each of its first history rows (None for the row
    # of tables and videos). Later rows hold the other episodes in ascending order, so the number
    # of rows that a server has says exactly which episodes it has.
    rows: dict[str, list[int | None]] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> "Record":
        path = folder / "wandb.json"
        try:
            document = json.loads(path.read_bytes())
            check_format(path, document, FORMAT_VERSION)
            del document["format_version"]
            return cls(**document)
        except FileNotFoundError:
            return cls()
        except (ValueError, KeyError, TypeError, AttributeError):
            logging.getLogger(__name__).warning("%s is damaged, so a new W&B run begins.", path)
            return cls()

    def write(self, folder: Path) -> None:
        document = {"format_version": FORMAT_VERSION, **asdict(self)}
        write_atomically(folder / "wandb.json", json.dumps(document) + "\n")

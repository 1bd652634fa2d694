"""A cap on spending that several processes share through a ledger file."""

import asyncio
import json
import math
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lmact.errors import LmactError
from lmact.run.stopping import Stop
from lmact.system import write_atomically

_FORMAT_VERSION = 1
_WAIT_SECONDS = 0.05


class BudgetSpent(LmactError):
    pass


class Budget:
    """One run's use of a launch's ledger.

    A request's worst case is reserved before it is sent, and replaced by its real cost afterwards.
    A request whose reply was lost may have been billed, so its worst case counts as "uncertain".
    """

    def __init__(self, folder: Path, cap_usd: float) -> None:
        self._folder = folder
        self._cap = cap_usd
        self._owner = uuid.uuid4().hex
        folder.mkdir(parents=True, exist_ok=True)
        self._alive = self._sign_of_life(self._owner)
        self._alive.acquire()
        self._queue = asyncio.Lock()

    async def reserve(self, worst_usd: float, stop: Stop) -> None:
        """Waits while other requests' reservations are in the way, as they usually shrink."""
        async with self._queue:
            stop.check()
            while not await asyncio.to_thread(self._try_to_reserve, worst_usd):
                await stop.sleep(_WAIT_SECONDS)

    async def settle(self, reserved_usd: float, spent_usd: float, uncertain_usd: float = 0) -> None:
        await asyncio.to_thread(self._settle, reserved_usd, spent_usd, uncertain_usd)

    def close(self) -> None:
        self._alive.release()

    def _try_to_reserve(self, worst_usd: float) -> bool:
        with self._ledger() as ledger:
            reserved = ledger["reserved"]
            if _used(ledger) + _total(reserved) + worst_usd <= self._cap:
                reserved.setdefault(self._owner, []).append(worst_usd)
                return True
            for owner in [owner for owner in reserved if not self._is_alive(owner)]:
                ledger["uncertain"] += math.fsum(reserved.pop(owner))
            if _total(reserved) or _used(ledger) + worst_usd <= self._cap:
                return False
        uncertain = f"up to ${ledger['uncertain']:.4g} may have been for requests that failed, "
        raise BudgetSpent(
            f"budget_usd={self._cap:g} is reached: ${ledger['spent']:.4g} was billed, "
            f"{uncertain if ledger['uncertain'] else ''}and the next request could cost up to "
            f"${worst_usd:.4g}"
        )

    def _settle(self, reserved_usd: float, spent_usd: float, uncertain_usd: float) -> None:
        with self._ledger() as ledger:
            own = ledger["reserved"].get(self._owner, [])
            if reserved_usd in own:
                own.remove(reserved_usd)
            ledger["spent"] += spent_usd
            ledger["uncertain"] += uncertain_usd

    @contextmanager
    def _ledger(self) -> Iterator[dict[str, Any]]:
        path = self._folder / "budget.json"
        with FileLock(self._folder / "budget.lock").acquire(poll_interval=0.002):
            ledger = {"format_version": _FORMAT_VERSION, "spent": 0, "uncertain": 0, "reserved": {}}
            ledger |= json.loads(path.read_text()) if path.exists() else {}
            yield ledger
            write_atomically(path, json.dumps(ledger))

    def _sign_of_life(self, owner: str) -> FileLock:
        return FileLock(self._folder / f"{owner}.lock", thread_local=False)

    def _is_alive(self, owner: str) -> bool:
        if owner == self._owner:
            return True
        try:
            with self._sign_of_life(owner).acquire(blocking=False):
                return False
        except Timeout:
            return True


def _used(ledger: dict[str, Any]) -> float:
    return float(ledger["spent"] + ledger["uncertain"])


def _total(reserved: dict[str, list[float]]) -> float:
    return math.fsum(amount for amounts in reserved.values() for amount in amounts)

"""A cap on spending that several processes share through a ledger file."""

import asyncio
import json
import math
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from filelock import FileLock, Timeout

from lmact.errors import LmactError
from lmact.results.journal import check_format
from lmact.results.reasons import Reason
from lmact.run.stopping import Stop
from lmact.system import write_atomically

# Version 2 added "runs".
_FORMAT_VERSION = 2
# In `output_dir`.
TOTAL_LEDGER = ".budget"
_WAIT_SECONDS = 0.05


CapKey: TypeAlias = Literal["budget_usd", "total_budget_usd"]


class Cap(NamedTuple):
    key: CapKey
    usd: float

    def __str__(self) -> str:
        return f"{self.key}={self.usd:g}"


class BudgetSpent(LmactError):
    def __init__(self, reason: Reason) -> None:
        super().__init__(reason)
        self.reason = reason


@dataclass(frozen=True, kw_only=True)
class Hold:
    """What a budget sets aside for an episode: the dollars that are likely enough, and surely."""

    least: float
    most: float
    # What must still be left for the reservation of its last request.
    last_request: float


class Budget:
    """One run's use of a ledger, and of the ledger of a wider cap that it is `within`.

    A request's worst case is reserved before it is sent, and replaced by its real cost afterwards.
    A request whose reply was lost may have been billed, so its worst case counts as "uncertain".
    Those keep the cap. Apart from them, each episode under way has its whole cost "held", so that
    the money goes to episodes that finish. `run` names the run that spends.
    """

    def __init__(
        self,
        folder: Path,
        cap_usd: float,
        key: CapKey = "budget_usd",
        within: "Budget | None" = None,
        run: str | None = None,
    ) -> None:
        self._run = run
        self._folder = folder
        self._cap = cap_usd
        self._name = Cap(key, cap_usd)
        self._within = within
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
        try:
            if self._within:
                await self._within.reserve(worst_usd, stop)
        except BaseException:
            self._settle(worst_usd, 0, 0)
            raise

    async def settle(self, reserved_usd: float, spent_usd: float, uncertain_usd: float = 0) -> None:
        await asyncio.to_thread(self._settle, reserved_usd, spent_usd, uncertain_usd)
        if self._within:
            await self._within.settle(reserved_usd, spent_usd, uncertain_usd)

    async def hold(self, episode: int, to_hold: Callable[[], Hold], stop: Stop) -> None:
        """Waits while other episodes are in the way, whose costs may change `to_hold`."""
        while not await asyncio.to_thread(self._try_to_hold, episode, to_hold()):
            await stop.sleep(_WAIT_SECONDS)
        try:
            if self._within:
                await self._within.hold(episode, to_hold, stop)
        except BaseException:
            self.release(episode)
            raise

    def release(self, episode: int) -> None:
        with _ledger(self._folder) as ledger:
            ledger["held"].get(self._owner, {}).pop(str(episode), None)
        if self._within:
            self._within.release(episode)

    def tightest(self) -> tuple[float, Cap]:
        """The dollars that are left under the nearest cap, and its name."""
        with _ledger(self._folder) as ledger:
            self._clear_the_dead(ledger)
            own = self._cap - _used(ledger), self._name
        return min(own, self._within.tightest()) if self._within else own

    def close(self) -> None:
        self._alive.release()
        Path(self._alive.lock_file).unlink(missing_ok=True)
        if self._within:
            self._within.close()

    def _try_to_reserve(self, worst_usd: float) -> bool:
        with _ledger(self._folder) as ledger:
            reserved = ledger["reserved"]
            if _used(ledger) + _total(reserved) + worst_usd <= self._cap:
                reserved.setdefault(self._owner, []).append(worst_usd)
                return True
            self._clear_the_dead(ledger)
            if _total(reserved) or _used(ledger) + worst_usd <= self._cap:
                return False
        raise self._spent(ledger, f"the next request could cost up to ${worst_usd:.4g}")

    def _try_to_hold(self, episode: int, to_hold: Hold) -> bool:
        with _ledger(self._folder) as ledger:
            self._clear_the_dead(ledger)
            held = [amount for own in ledger["held"].values() for amount in own.values()]
            free = self._cap - _used(ledger) - math.fsum(held) - to_hold.last_request
            # An episode that may fit goes alone, so that it has all the rest to finish with.
            if free >= (to_hold.most if held else to_hold.least):
                ledger["held"].setdefault(self._owner, {})[str(episode)] = to_hold.most
                return True
            if held:
                return False
        wanted = to_hold.least + to_hold.last_request
        raise self._spent(ledger, f"another episode needs about ${wanted:.4g} to finish")

    def _spent(self, ledger: dict[str, Any], following: str) -> BudgetSpent:
        uncertain = f"up to ${ledger['uncertain']:.4g} may have been for requests that failed, "
        words = (
            f"{self._name} is reached: ${_billed(ledger):.4g} was billed, "
            f"{uncertain if ledger['uncertain'] else ''}and {following}"
        )
        return BudgetSpent(Reason(words, self._name.key))

    def _settle(self, reserved_usd: float, spent_usd: float, uncertain_usd: float) -> None:
        with _ledger(self._folder) as ledger:
            own = ledger["reserved"].get(self._owner, [])
            if reserved_usd in own:
                own.remove(reserved_usd)
            ledger["spent"] += spent_usd
            ledger["uncertain"] += uncertain_usd
            if self._run in ledger.get("runs", {}):
                ledger["runs"][self._run] += spent_usd + uncertain_usd

    def _clear_the_dead(self, ledger: dict[str, Any]) -> None:
        for owner in ledger["reserved"].keys() | ledger["held"].keys():
            if not self._is_alive(owner):
                ledger["uncertain"] += math.fsum(ledger["reserved"].pop(owner, []))
                ledger["held"].pop(owner, None)

    def _sign_of_life(self, owner: str) -> FileLock:
        return FileLock(self._folder / f"{owner}.lock", thread_local=False)

    def _is_alive(self, owner: str) -> bool:
        if owner == self._owner:
            return True
        lock = self._sign_of_life(owner)
        try:
            with lock.acquire(blocking=False):
                Path(lock.lock_file).unlink(missing_ok=True)
                return False
        except Timeout:
            return True


def count_stored(folder: Path, stored_usd: Mapping[str, float], *, locked: bool = False) -> None:
    """Adds to the ledger what these runs' journals hold and it has not yet counted.

    Nothing is ever taken off. A caller that has the runs `locked` sees all of their journals, so
    that what is then paid to fill a shortened one counts as new.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with _ledger(folder) as ledger:
        _count(ledger, stored_usd, locked)


def total_used(folder: Path, stored_usd: Mapping[str, float]) -> float:
    """What the ledger would count with these runs. Nothing is written."""
    _count(ledger := _read_ledger(folder), stored_usd, False)
    return _used(ledger) + _total(ledger["reserved"])


def _count(ledger: dict[str, Any], stored_usd: Mapping[str, float], locked: bool) -> None:
    if "runs" not in ledger:
        # Version 1 did not tell whose money it had counted, so the journals say that anew.
        ledger |= {"runs": {}, "spent": 0, "correction": 0}
    for run, stored in stored_usd.items():
        counted = ledger["runs"].get(run, 0.0)
        ledger["correction"] += max(stored - counted, 0.0)
        if locked or stored > counted:
            ledger["runs"][run] = stored


@contextmanager
def _ledger(folder: Path) -> Iterator[dict[str, Any]]:
    with FileLock(folder / "budget.lock").acquire(poll_interval=0.002):
        ledger = _read_ledger(folder)
        yield ledger
        write_atomically(folder / "budget.json", json.dumps(ledger))


def _read_ledger(folder: Path) -> dict[str, Any]:
    path = folder / "budget.json"
    ledger: dict[str, Any] = {"reserved": {}, "held": {}}
    ledger |= {"spent": 0, "correction": 0, "uncertain": 0}
    try:
        ledger |= json.loads(path.read_text()) if path.exists() else {}
        check_format(path, ledger, _FORMAT_VERSION)
    except (ValueError, TypeError):
        raise LmactError(f"{path} is damaged. Delete it, and launch again.") from None
    return ledger | {"format_version": _FORMAT_VERSION}


def _billed(ledger: dict[str, Any]) -> float:
    return float(ledger["spent"] + ledger["correction"])


def _used(ledger: dict[str, Any]) -> float:
    return _billed(ledger) + float(ledger["uncertain"])


def _total(reserved: dict[str, list[float]]) -> float:
    return math.fsum(amount for amounts in reserved.values() for amount in amounts)

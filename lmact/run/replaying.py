"""Rebuilds what a stored step asked, by playing its episode again against a copy of the journal."""

import copy
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from lmact.core import Reply, Request
from lmact.errors import LmactError
from lmact.policies.base import Actor, Briefing, Decision, Policy, Turn
from lmact.results.folder import RunFolder
from lmact.results.journal import Call, Journal, Move
from lmact.run.monitor import RunMonitor
from lmact.run.rollout import with_prepared_policy
from lmact.run.runner import play_episodes
from lmact.run.spec import RunSpec
from lmact.run.stopping import Stop, Stopped


@dataclass(frozen=True)
class Exchange:
    role: str
    request: Request
    # None if the episode stopped before the reply came.
    call: Call | None

    @property
    def differs(self) -> bool:
        return self.call is not None and self.call.request != self.request.digest


@dataclass
class RebuiltStep:
    turn: Turn | None = None
    legal_actions: str = ""
    # In the order of asking.
    exchanges: list[Exchange] = field(default_factory=list)
    # Why the step itself did not replay as it was recorded.
    problem: str | None = None


def rebuild_step(spec: RunSpec, folder: RunFolder, episode: int, step: int) -> RebuiltStep:
    """Calls no model and writes nothing to `folder`. Raises if an earlier step does not replay."""
    with TemporaryDirectory() as scratch:
        copied = RunFolder(Path(scratch))
        (path := copied.journal_path(episode)).parent.mkdir()
        shutil.copyfile(folder.journal_path(episode), path)
        watch = _Watch(copied.journal(episode), step)
        spec = with_prepared_policy(spec)
        watched = replace(spec, policy=watch.over(spec.policy))
        reason = play_episodes(watched, copied, [episode], Stop(), watch)
    reason = reason and reason.replace(str(path), str(folder.journal_path(episode)))
    if watch.rebuilt.turn is None:
        raise LmactError(f"Step {step} cannot be rebuilt. {reason}.")
    return replace(watch.rebuilt, problem=reason)


class _Watch(RunMonitor):
    """Follows an episode up to one step. Unlike a run's own monitor, it warns of nothing."""

    def __init__(self, journal: Journal, wanted: int) -> None:
        super().__init__((), ())
        self.rebuilt = RebuiltStep()
        self._wanted, self._step = wanted, 0
        self._unplayed = wanted == len(journal.moves)
        self._calls = {(c.role, c.number): c for c in journal.calls if c.step == wanted}
        self._asked: Counter[str] = Counter()

    def note_step(self, calls: Sequence[Call], move: Move, *, replay: bool) -> None:
        self._step = move.step + 1
        if move.step == self._wanted:
            raise Stopped

    def over(self, policy: Policy) -> Policy:
        """A copy of the policy, of the same class and identity, whose turns and asking are seen."""

        def begin(briefing: Briefing) -> Actor:
            async def ask(role: str, request: Request, *, shared: bool = False) -> Reply:
                self._note_request(role, request)
                return await briefing.ask(role, request, shared=shared)

            act = policy.begin(replace(briefing, ask=ask))

            async def watched_act(turn: Turn) -> Decision:
                if self._step == self._wanted:
                    self.rebuilt.turn = turn
                    self.rebuilt.legal_actions = turn.legal_actions.describe()
                return await act(turn)

            return watched_act

        watched = copy.copy(policy)
        object.__setattr__(watched, "begin", begin)
        return watched

    def _note_request(self, role: str, request: Request) -> None:
        if self._step == self._wanted:
            call = self._calls.get((role, self._asked[role]))
            self._asked[role] += 1
            self.rebuilt.exchanges.append(Exchange(role, request, call))
            if call is None and self._unplayed:
                raise Stopped

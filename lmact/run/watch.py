"""Warns when a provider behaves in a way that costs money or mixes results."""

import logging
from collections import defaultdict
from collections.abc import Iterable

from lmact.core import Reply, Request
from lmact.models.base import Model

_log = logging.getLogger(__name__)
_POOR_HIT_RATE = 0.5
_CALLS_BEFORE_AN_EARLY_WARNING = 30


class Watch:
    def __init__(self, warnings: Iterable[str], versions: Iterable[tuple[str, str]]) -> None:
        """Takes over the warnings and the model versions of the run so far."""
        self.warnings = list(warnings)
        self._versions: defaultdict[str, set[str]] = defaultdict(set)
        self._cacheable_calls = self._cacheable_tokens = self._cached_tokens = 0
        self._judged_cache = False
        for role, version in sorted(versions):
            self._note_version(role, version)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            _log.warning("%s", message)

    def note(self, role: str, model: Model, request: Request, reply: Reply, *, first: bool) -> None:
        """`first` is an episode's first request with its prefix, which no cache could have held."""
        if reply.model_version:
            self._note_version(role, reply.model_version)
        # Asking the model means counting tokens, which a hit makes needless.
        hit = reply.usage.cached >= _POOR_HIT_RATE * reply.usage.input
        if not first and not self._judged_cache and (hit or model.expects_cache_hits(request)):
            self._cacheable_calls += 1
            self._cacheable_tokens += reply.usage.input
            self._cached_tokens += reply.usage.cached
            if self._cacheable_calls % _CALLS_BEFORE_AN_EARLY_WARNING == 0:
                self.judge_cache()

    def judge_cache(self) -> None:
        if not self._judged_cache and self._cached_tokens < _POOR_HIT_RATE * self._cacheable_tokens:
            self._judged_cache = True
            self.warn(
                f"Poor cache hit rate: {self._cached_tokens / self._cacheable_tokens:.0%} of the "
                "repeated input was read from the provider's cache, so this run costs more than "
                "planned. See docs/caching.md."
            )

    def _note_version(self, role: str, version: str) -> None:
        seen = self._versions[role]
        if version not in seen:
            seen.add(version)
            if len(seen) > 1:
                self.warn(
                    f"The provider's model version changed within this run ({role}: "
                    f"{', '.join(sorted(seen))}), so its scores mix them. Pin model.id to a dated "
                    "version, or start afresh with a new tag."
                )

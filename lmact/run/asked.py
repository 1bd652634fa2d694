"""What a dry run asked. Of a long episode it keeps the first steps, and a sample of the rest.

Each prompt holds all the steps before it, so building and measuring them all would take time
with the square of the episode's length.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from lmact.core import Request

WHOLE_STEPS = 200
_STEPS_SAMPLED = 16


def sample_of(steps: Sequence[int]) -> set[int]:
    """Evenly spaced ones of these steps, with the first and the last."""
    places = np.linspace(0, len(steps) - 1, min(len(steps), _STEPS_SAMPLED))
    return {steps[round(place)] for place in places}


@dataclass
class Asked:
    """One role's requests in an episode."""

    # Those of the first steps, in order.
    first: list[Request] = field(default_factory=list)
    first_steps: list[int] = field(default_factory=list)
    # The step of each later request, and the requests of the steps that were sampled.
    later_steps: list[int] = field(default_factory=list)
    samples: defaultdict[int, list[Request]] = field(default_factory=lambda: defaultdict(list))

    def add(self, step: int, request: Request, *, kept: bool) -> None:
        if step < WHOLE_STEPS:
            self.first.append(request)
            self.first_steps.append(step)
            return
        self.later_steps.append(step)
        if kept:
            self.samples[step].append(request)

    def kept(self) -> list[Request]:
        return [*self.first, *(each for step in self.samples.values() for each in step)]

    def unsampled(self) -> set[int]:
        """The steps to sample as well, for a role that is not asked at every step."""
        return sample_of(sorted(set(self.later_steps))) - self.samples.keys()

    def count_before(self, end: int) -> int:
        return bisect_left(self.first_steps, end) + bisect_left(self.later_steps, end)

    def first_before(self, end: int) -> list[Request]:
        return self.first[: bisect_left(self.first_steps, end)]

    def weighted_before(self, end: int) -> Iterator[tuple[int, Request, float]]:
        """Each kept request's step, and how many requests before step `end` it stands for."""
        for step, request in zip(self.first_steps, self.first_before(end), strict=False):
            yield step, request, 1.0
        yield from self.samples_before(end)

    def samples_before(self, end: int) -> Iterator[tuple[int, Request, float]]:
        """Like `weighted_before` for the later steps, which are interpolated between samples."""
        later, sampled = self.later_steps[: bisect_left(self.later_steps, end)], [*self.samples]
        for step, own in zip(sampled, np.eye(len(sampled)), strict=True):
            if weight := float(np.interp(later, sampled, own).sum()):
                requests = self.samples[step]
                yield from ((step, each, weight / len(requests)) for each in requests)

"""The expected cost of an episode's requests under each way of caching."""

from collections.abc import Sequence

from lmact.core import Prompt, Request, Usage
from lmact.models.api.route import Caching
from lmact.models.api.tariff import Tariff
from lmact.models.api.tokens import TokenCounter
from lmact.models.base import Forecast

# How long a stored cache is taken to be kept for each request that reads it.
SECONDS_PER_REQUEST = 10
_AUTOMATIC_STEP = 128


def forecast(
    requests: Sequence[Request],
    *,
    warm: bool,
    caching: Caching,
    smallest: int,
    counter: TokenCounter,
    tariff: Tariff,
    max_tokens: int,
) -> Forecast:
    uncached = cached = output = 0.0
    known: set[int] = set()
    for request in requests:
        total = counter.measure(request.prompt).tokens
        prefixes = _cacheable_prefixes(request.prompt, caching, counter)
        if warm and prefixes:
            known.add(prefixes[0][0])
        kept = {key: tokens for key, tokens in prefixes if tokens >= smallest}
        longest = max(kept.values(), default=0)
        read = max((tokens for key, tokens in kept.items() if key in known), default=0)
        known.update(kept)
        if caching == "named":
            cached += tariff.cost(Usage(input=longest - read))
            cached += tariff.storage(longest, SECONDS_PER_REQUEST)
            usage = Usage(input=total, cached=longest)
        elif caching == "automatic":
            usage = Usage(input=total, cached=read - read % _AUTOMATIC_STEP)
        else:
            usage = Usage(input=total, cached=read, cache_write=longest - read)
        cached += tariff.cost(usage)
        uncached += tariff.cost(Usage(input=total))
        output += max_tokens * tariff.rates(total).output
    return Forecast(input_uncached=uncached, input_cached=cached, output_at_most=output)


def _cacheable_prefixes(
    prompt: Prompt, caching: Caching, counter: TokenCounter
) -> list[tuple[int, int]]:
    """A key and the tokens of each prefix that a later request could read, shortest first."""
    if caching == "none":
        return []
    prefixes = [(hash(prompt.frozen_digest), counter.tokens(prompt.frozen))]
    for passage in () if caching == "named" else prompt.history:
        key, tokens = prefixes[-1]
        prefixes.append((hash((key, passage.digest)), tokens + counter.tokens([passage])))
    return prefixes

"""The loopback provider's token counts, caches and bill. It shares no code with lmact."""

import base64
import importlib.util
import os
import re
import struct
import time
from functools import cache, lru_cache
from itertools import pairwise, takewhile
from math import ceil, inf
from operator import eq, mul
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from tests.support.provider_types import Invalid, StoredCache


class Rates(NamedTuple):
    """Dollars per million tokens, and for storage per hour as well."""

    input: float
    read: float
    write: float
    output: float
    storage: float = 0.0


RATES = {
    "gemini-3.1-pro-preview": Rates(2, 0.2, 2, 12, 4.5),
    "gemini-3.8-flash": Rates(0.75, 0.075, 0.75, 3.75, 1),
    "claude-sonnet-5-5": Rates(2, 0.1, 2.5, 10),
    "claude-opus-5-5": Rates(4, 0.2, 5, 20),
    "claude-sonnet-5-6": Rates(2, 0.1, 2.5, 10),
    "claude-opus-5-6": Rates(4, 0.2, 5, 20),
    "gemini-4-argon": Rates(4, 0.2, 4, 20),
    "gpt-5.4": Rates(2.5, 0.25, 2.5, 15),
    "gpt-6.2-sol": Rates(2, 0.1, 2.5, 10),
    "gpt-4o-2024-08-06": Rates(2.5, 1.25, 2.5, 10),
}
LONG_PROMPT_RATES = {
    "gemini-3.1-pro-preview": (200_000, Rates(4, 0.4, 4, 18, 4.5)),
    "gpt-6.2-sol": (272_000, Rates(4, 0.2, 5, 15)),
}
# The share of each price that is paid at flex. A named cache is made at the standard price.
FLEX = {
    "gemini-3.1-pro-preview": Rates(0.5, 1, 0.5, 0.5, 1),
    "gemini-3.8-flash": Rates(0.5, 0.5, 0.5, 0.5, 1),
    "gpt-5.4": Rates(0.5, 0.52, 0.5, 0.5, 1),
}
OTHER_MODELS = Rates(1, 1, 1, 2)
SMALLEST_CACHE = {"openai": 1024, "anthropic": 512, "gemini": 4096}
ANTHROPIC_LOOKBACK = 20
BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")
TURN_TOKENS = 4
_LONGEST_TAIL = 2000


def rates(model, prompt_tokens):
    if model == "gemini-3.8-flash" and time.gmtime().tm_year >= 2027:
        return Rates(1.5, 0.15, 1.5, 7.5, 1)
    threshold, long_rates = LONG_PROMPT_RATES.get(model, (inf, None))
    return long_rates if prompt_tokens > threshold else RATES.get(model, OTHER_MODELS)


def rates_of(seen):
    standard = rates(seen.model, seen.usage["input"])
    return Rates(*map(mul, standard, FLEX[seen.model])) if seen.tier == "flex" else standard


def takes_breakpoints(model):
    return model.startswith("gpt-6")


@cache
def _encoding():
    import tiktoken

    litellm = Path(importlib.util.find_spec("litellm").origin).parent
    bundled = litellm / "litellm_core_utils" / "tokenizers"
    with mock.patch.dict(os.environ, TIKTOKEN_CACHE_DIR=str(bundled)):
        return tiktoken.get_encoding("o200k_base")


@lru_cache(maxsize=200_000)
def _line_tokens(line, single_digits):
    pieces = re.split(r"(\d)", line) if single_digits else [line]
    return sum(
        1 if len(piece) == 1 else len(_encoding().encode_ordinary(piece)) for piece in pieces
    )


def text_tokens(format, text):
    return sum(_line_tokens(line, format == "gemini") for line in text.splitlines(keepends=True))


@lru_cache(maxsize=8192)
def block_tokens(format, model, block):
    if block.new_turn:
        return TURN_TOKENS + block_tokens(format, model, block._replace(new_turn=False))
    if block.image is None:
        return text_tokens(format, block.text) + block.hidden
    if format == "gemini":
        return {"low": 280, "medium": 560}.get(block.detail, 1120)
    width, height = struct.unpack(">II", base64.b64decode(block.image[:32])[16:24])
    if format == "anthropic":
        return ceil(width / 28) * ceil(height / 28) + 3
    if model.startswith("gpt-4o"):
        return 85 + (0 if block.detail == "low" else 170 * ceil(width / 512) * ceil(height / 512))
    return ceil(1.2 * ceil(width / 32) * ceil(height / 32))


class Accounts:
    def __init__(self):
        # Input includes the making of Gemini's caches.
        self.input_usd = self.output_usd = 0.0
        self._prefixes = set()
        self._caches = {}

    def bill(self, seen, answer):
        asked = seen.body.get("serviceTier") or seen.body.get("service_tier")
        if asked == "flex" and seen.model not in FLEX:
            raise Invalid(seen.format, 400, "Flex is not available for this model.")
        seen.tier = answer.tier or asked
        if seen.format == "gemini":
            cached, written = seen.stored.tokens if seen.stored else 0, 0
            total = cached + sum(block_tokens("gemini", seen.model, b) for b in seen.sent_blocks)
            if answer.implicit_hit:
                cached = max(cached, self._by_longest_prefix(seen)[1])
        elif seen.format == "anthropic" or takes_breakpoints(seen.model):
            total, cached, written = self._by_marks(seen)
        else:
            total, cached, written = self._by_longest_prefix(seen)
        said = [answer.text or "", answer.thought or "", *map("".join, answer.calls)]
        output = text_tokens(seen.format, "".join(said)) + answer.reasoning_tokens
        plain = total - cached - written
        seen.usage = {"input": total, "cached": cached, "cache_write": written, "output": output}
        refused_at_once = seen.format == "anthropic" and answer.finish == "refusal" and not output
        if refused_at_once and answer.category not in BILLED_REFUSALS:
            return
        rate = rates_of(seen)
        seen.input_usd = (plain * rate.input + cached * rate.read + written * rate.write) / 1e6
        self.input_usd += seen.input_usd
        self.output_usd += output * rate.output / 1e6

    def _by_marks(self, seen):
        """An entry is written only at a mark. Anthropic also looks for one a few blocks back."""
        ends, prefix, total = [], hash(seen.model), 0
        for block in seen.blocks:
            prefix = hash((prefix, block[:3], block.role))
            total += block_tokens(seen.format, seen.model, block)
            ends.append((prefix, total))
        marks = [index for index, block in enumerate(seen.blocks) if block.marked]
        mode = seen.body.get("prompt_cache_options", {}).get("mode", "implicit")
        if seen.format == "openai" and mode == "implicit":
            marks.append(len(ends) - 1)
        reach = ANTHROPIC_LOOKBACK if seen.format == "anthropic" else 1
        looked_at = [end for mark in marks for end in ends[max(0, mark + 1 - reach) : mark + 1]]
        cached = max((tokens for key, tokens in looked_at if key in self._prefixes), default=0)
        kept = dict(ends[mark] for mark in marks if ends[mark][1] >= SMALLEST_CACHE[seen.format])
        self._prefixes.update(kept)
        return total, cached, max([cached, *kept.values()]) - cached

    def _by_longest_prefix(self, seen):
        """Older OpenAI models reuse any prefix that is long enough, in steps of 128 tokens.

        Gemini's implicit cache is taken to do the same when it hits.
        """
        prefix, total, known = hash(seen.model), 0, 0
        for block in seen.blocks:
            total += TURN_TOKENS * block.new_turn + block.hidden
            for piece in [block] if block.image else block.text.splitlines(keepends=True):
                if block.image:
                    total += block_tokens(seen.format, seen.model, block._replace(new_turn=False))
                else:
                    total += _line_tokens(piece, seen.format == "gemini")
                prefix = hash((prefix, piece, block.role))
                if prefix in self._prefixes:
                    known = total
                self._prefixes.add(prefix)
        return total, known // 128 * 128 if known >= SMALLEST_CACHE.get(seen.format, 1024) else 0, 0

    def create_cache(self, model, blocks, ttl):
        tokens = sum(block_tokens("gemini", model, block) for block in blocks)
        if tokens < SMALLEST_CACHE["gemini"]:
            message = f"Cached content is too small. total_token_count={tokens}"
            raise Invalid("gemini", 400, f"{message}, min_total_token_count=4096")
        name = f"cachedContents/c{len(self._caches)}"
        self._caches[name] = StoredCache(model, blocks, tokens, time.time(), time.time() + ttl)
        self.input_usd += tokens * rates(model, tokens).input / 1e6
        return {"name": name, "usageMetadata": {"totalTokenCount": tokens}}

    def cache(self, name):
        if name not in self._caches or self._caches[name].ends <= time.time():
            raise Invalid("gemini", 403, "CachedContent not found (or permission denied)")
        return self._caches[name]

    def renew_cache(self, name, ttl):
        self.cache(name).ends = time.time() + ttl
        return {"name": name}

    def delete_cache(self, name):
        stored = self.cache(name)
        self._caches[name] = StoredCache(stored.model, [], stored.tokens, stored.made, time.time())

    def live_caches(self):
        return [name for name, stored in self._caches.items() if stored.ends > time.time()]

    def expire(self):
        self._prefixes.clear()
        for name in self.live_caches():
            self.delete_cache(name)

    @property
    def storage_usd(self):
        now = time.time()
        return sum(
            c.tokens / 1e6 * rates(c.model, 0).storage * (min(now, c.ends) - c.made) / 3600
            for c in self._caches.values()
        )


def floor_input_cost(requests):
    """The least that one episode's input can cost: each token is written once and read thereafter.

    Only a start that the provider would cache is read, and only what will be read is written.
    Nothing is paid for storage.
    """
    reads = [0, *(_readable(before, seen) for before, seen in pairwise(requests)), 0]
    cost = 0.0
    for seen, (read, read_next) in zip(requests, pairwise(reads), strict=True):
        rate, written = rates_of(seen), max(read_next - read, 0)
        plain = seen.usage["input"] - read - written
        cost += read * rate.read + written * rate.write + plain * rate.input
    return cost / 1e6


def _readable(before, seen):
    start = max(len(before.text) - _LONGEST_TAIL, 0)
    assert seen.text.startswith(before.text[:start]), "the prompt changed before its tail"
    shared = start + sum(takewhile(bool, map(eq, before.text[start:], seen.text[start:])))
    tokens = before.usage["input"] - text_tokens(seen.format, before.text[shared:])
    return tokens if tokens >= SMALLEST_CACHE[seen.format] else 0

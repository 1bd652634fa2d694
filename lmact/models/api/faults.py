"""Tells a failure that may pass from one that will not, and words it for the user.

Providers and gateways disagree on statuses, so the text of an error counts for more.
"""

import json
import math
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC
from email.utils import parsedate_to_datetime

from lmact.errors import excerpt, redact
from lmact.models.api.route import PLACEHOLDER_KEY, Route
from lmact.models.client import Blocked, Outage, Rejected, RequestRejected


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


# Not "exceeded your current quota": Gemini says that of its limits per minute too.
_NO_CREDIT = _any_of(
    r"insufficient[_ ](quota|credits|balance|funds)",
    r"credit balance|credits are depleted|billing_hard_limit|spend(ing)? (cap|limit)",
    r"API usage limits|spend_limit|\blimit(: |=)0\b",
)
_ACCOUNT_CLOSED = _any_of(
    r"pup_limited_disabled|organization_on_hold|account_deactivated",
    r"(account|organization) (has been|is) (disabled|suspended|deactivated)",
)
_DAILY_QUOTA = _any_of(r"quotaId\W+\w*PerDay")
_OVER_RATE_LIMIT = _any_of(r"request too large for .{0,200}per min")
_TOO_LARGE = _any_of(
    r"context[_ ](length|window|size|limit)|maximum model length",
    r"(prompt|input) is too long|input token count.{0,40}exceeds",
    r"too many images|too much media|maximum of \d+ images|at most \d+ image",
    r"(request|payload|entity)[_ ](is )?too[_ ]large|payload size exceeds",
)
_BAD_KEY = _any_of(r"api[_ -]key[_ ](not valid|invalid|expired)|(invalid|incorrect).{1,3}api.key")
_BUSY = _any_of(
    r"rate[_ ]?limit|too many requests|resource[_ ](has been )?exhausted|overloaded",
    r"(code|status)\W{1,6}429\b",
)
_NO_MODEL = _any_of(r"model_not_found|(unknown|invalid) model|model.{0,120}(not exist|not found)")
_NO_VISION = _any_of(r"image input is not supported|not a multimodal model")
_FILTERED = _any_of(
    r"content_filter|content_policy_violation|content filtering policy",
    r"flagged as potentially violating|requires moderation.{0,80}flagged",
    r"content exists risk|data_?inspection_?failed|ResponsibleAIPolicyViolation",
    r"(inappropriate|unsafe or sensitive) content|considered high risk",
)
_CACHE_GONE = _any_of(r"cached? ?content.{0,80}(not found|expired)")
_RETRY_DELAY = re.compile(r"retryDelay\W+(\d+(?:\.\d+)?)s")
_GATEWAY_TIMEOUTS = (502, 504, 524)
_LONGEST_QUOTE = 400
_SHORTEST_ECHO = 3
# The causes that may lie in one prompt, and not hold for the others.
_PROMPT_TOO_LARGE = (
    "the prompt is too large",
    "Use fewer shots or steps, or give your own server a larger context (OLLAMA_CONTEXT_LENGTH "
    "for Ollama). To skip such settings beforehand, set "
    "model.limits.context, model.limits.images or model.limits.request_bytes.",
)
_OVER_A_MINUTE = (
    "one request is more than the account's tokens per minute",
    "Use fewer shots, or ask the provider for a higher limit.",
)
_REFUSED = ("the request was refused", "Change the model setting that the provider names.")


@dataclass(frozen=True)
class Fault:
    """What came back in place of a reply. It holds no exception, since one may hold the key."""

    # None if no response arrived.
    status: int | None
    text: str
    headers: Mapping[str, str] = field(default_factory=dict)
    sent: bool = True
    # Whether the response reported its usage, so that its cost is already counted.
    cost_known: bool = False

    @property
    def filtered(self) -> bool:
        """Whether a safety filter refused the prompt, which some providers report as an error."""
        return self.status in (400, 403, 422, 451) and bool(_FILTERED.search(self.text))

    @property
    def too_large(self) -> bool:
        return self.status in (400, 413, 422, 500) and bool(_TOO_LARGE.search(self.text))

    @property
    def cache_gone(self) -> bool:
        return self.status in (400, 403, 404) and bool(_CACHE_GONE.search(self.text))


def classify(fault: Fault, route: Route, *, flex: bool = False) -> Outage | Rejected:
    said = quote(fault.text, route.secrets())
    status = fault.status
    if status is None:
        where = f" at {redact(route.api_base, *route.secrets())}" if route.api_base else ""
        message = f"No answer from {route.model}{where}: {said}"
        return Outage(message, maybe_billed=fault.sent, unreachable=not fault.sent)
    if fault.filtered:
        return blocked(route, f"HTTP {status}: {said}")
    lasting = _account_problem(status, fault.text)
    if not lasting and 200 <= status < 300:
        message = f"{route.model} answered with something other than a reply: {said}"
        return Outage(message, retry_after=retry_after(fault), maybe_billed=not fault.cost_known)
    if lasting := lasting or _lasting_cause(status, fault.text, route):
        alone = lasting in (_PROMPT_TOO_LARGE, _OVER_A_MINUTE, _REFUSED)
        message = f"{route.model}: {lasting[0]}. {lasting[1]} (HTTP {status}: {said})"
        return RequestRejected(message) if alone else Rejected(message)
    return Outage(
        f"{route.model} answered HTTP {status}: {said}",
        retry_after=retry_after(fault),
        maybe_billed=status in _GATEWAY_TIMEOUTS,
        shed=flex and status in (429, 503),
    )


def blocked(route: Route, category: str) -> Blocked:
    advice = "Try another prompt or wording, or ask the provider about its filter."
    if "reasoning_extraction" in category.lower():
        advice = (
            "It blocks prompts that ask the model to write out its reasoning. Use a prompt without "
            "chain of thought, such as prompt=plain, and let it think with model.reasoning_effort."
        )
    return Blocked(
        f"The provider's filter blocked a request to {route.model} ({category}), so the model "
        f"made no move. {advice}"
    )


def _account_problem(status: int, text: str) -> tuple[str, str] | None:
    if status == 402 or _NO_CREDIT.search(text):
        return "the account has no credit or quota left", "Add some, then run the command again."
    if _DAILY_QUOTA.search(text):
        return "the quota for today is used up", "Run the command again when it is renewed."
    if _ACCOUNT_CLOSED.search(text):
        return "the account is limited or disabled", "Ask the provider why."
    return None


def _lasting_cause(status: int, text: str, route: Route) -> tuple[str, str] | None:
    if _OVER_RATE_LIMIT.search(text):
        return _OVER_A_MINUTE
    if status == 429:
        return None
    if status == 413 or _TOO_LARGE.search(text):
        return _PROMPT_TOO_LARGE
    if _NO_VISION.search(text):
        return "it takes no images", "Choose a text modality, or set model.vision=false."
    if status >= 500 or status in (408, 409, 425, 499) or _BUSY.search(text):
        return None
    if status in (401, 403) or _BAD_KEY.search(text):
        variable = route.key_variables[0] if route.key_variables else "the provider's key variable"
        if route.key() == PLACEHOLDER_KEY:
            return (
                "the server wants a key",
                f"Set {variable}, or name another in model.api_key_env.",
            )
        return "the key was refused", f"Check {variable}, and that it may use this model."
    if status == 404 or _NO_MODEL.search(text):
        return "no such model or address", "Check model.id and model.api_base."
    if status < 400:
        return "the address redirects elsewhere", "Give the final address as model.api_base."
    return _REFUSED


def quote(text: str, secrets: Sequence[str] = ()) -> str:
    """The gist of an error, on one line, with no secret and no control character."""
    # OpenRouter wraps the error of the server behind it in one of its own.
    for _ in range(2):
        with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
            error = json.loads(text)["error"]
            inner = (error.get("metadata") or {}).get("raw") or error["message"]
            text = inner if isinstance(inner, str) else json.dumps(inner)
    text = redact(text, *secrets)
    for secret in (secret for secret in secrets if len(secret) >= _SHORTEST_ECHO):
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
    return excerpt(text, _LONGEST_QUOTE) or "no message"


def retry_after(fault: Fault) -> float | None:
    """The seconds that the provider asks us to wait, in any of the four ways it may."""
    header = fault.headers.get("retry-after", "")
    delay = _RETRY_DELAY.search(fault.text)
    numbers = [
        (fault.headers.get("retry-after-ms", ""), 1000),
        (header, 1),
        (delay[1] if delay else "", 1),
    ]
    for number, per_second in numbers:
        with suppress(ValueError):
            if math.isfinite(seconds := float(number) / per_second):
                return max(0.0, seconds)
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(header)
        return max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time())
    return None

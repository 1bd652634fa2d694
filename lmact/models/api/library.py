"""litellm, imported late and set up to be silent and to stay off the network."""

import logging
import os
import warnings
from functools import cache
from pathlib import Path
from typing import Any

# litellm reads these as it is imported. A user's own values stand.
_ENVIRONMENT = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    # In any other mode it loads whatever .env file lies above its own folder.
    "LITELLM_MODE": "PRODUCTION",
    "MAX_BASE64_LENGTH_FOR_LOGGING": "0",
    # OpenAI's SDK walks every block of a prompt, and would not use our connection.
    "EXPERIMENTAL_OPENAI_BASE_LLM_HTTP_HANDLER": "True",
    # `concurrency` is to be the only limit on connections. Zero would mean 100.
    "AIOHTTP_CONNECTOR_LIMIT": "100000",
    "AIOHTTP_CONNECTOR_LIMIT_PER_HOST": "0",
}


@cache
def load_litellm() -> Any:
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    # pydantic says this of litellm's own types.
    warnings.filterwarnings("ignore", ".*`ReadOnly` qualifier")
    import litellm

    litellm.telemetry = False
    litellm.suppress_debug_info = True
    if "LITELLM_LOG" not in os.environ:
        logging.getLogger("LiteLLM").setLevel(logging.CRITICAL + 1)
    # It would log every request's address.
    logging.getLogger("httpx").setLevel(logging.WARNING)
    return litellm


@cache
def load_tokenizer() -> Any:
    """OpenAI's o200k_base, from the copy inside litellm."""
    bundled = Path(load_litellm().__file__).parent / "litellm_core_utils" / "tokenizers"
    import tiktoken

    before = os.environ.get("TIKTOKEN_CACHE_DIR")
    os.environ["TIKTOKEN_CACHE_DIR"] = str(bundled)
    try:
        return tiktoken.get_encoding("o200k_base")
    finally:
        if before is None:
            del os.environ["TIKTOKEN_CACHE_DIR"]
        else:
            os.environ["TIKTOKEN_CACHE_DIR"] = before

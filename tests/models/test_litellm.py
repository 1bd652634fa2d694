"""Each of litellm's internals that lmact relies on. A failure here says what an upgrade moved."""

import inspect
import re
import tomllib
from importlib import import_module, metadata
from pathlib import Path

import pytest

from lmact.models.api import litellm_internals
from lmact.models.api.litellm_internals import TESTED_VERSION, load_litellm
from tests.support.running import ROOT

# Each name, and the parameters that we pass to it.
INTERNALS = {
    "_internal_context:is_internal_call.set": "",
    "litellm_core_utils.litellm_logging:Logging": "model messages stream call_type start_time "
    "litellm_call_id function_id",
    "litellm_core_utils.litellm_logging:Logging.response_cost_calculator": "",
    "llms.custom_httpx.http_handler:AsyncHTTPHandler": "timeout event_hooks client "
    "follow_redirects",
    "llms.custom_httpx.http_handler:AsyncHTTPHandler.post": "url data",
    "llms.custom_httpx.http_handler:HTTPHandler": "client",
    "types.utils:all_litellm_params": "",
    ":get_optional_params": "model custom_llm_provider",
    ":close_litellm_async_clients": "",
    ":aclient_session": "",
    ":model_cost_map_url": "",
    ":suppress_debug_info": "",
}
DOCUMENTED = {
    "model_cost",
    "provider_list",
    "get_llm_provider",
    "validate_environment",
    "BadRequestError",
}


@pytest.mark.parametrize(("name", "parameters"), INTERNALS.items(), ids=list(INTERNALS))
def test_litellm_has(name, parameters):
    load_litellm()
    module, _, path = name.partition(":")
    found = import_module(f"litellm.{module}".rstrip("."))
    for step in path.split("."):
        found = getattr(found, step)
    assert path.split(".")[-1] in inspect.getsource(litellm_internals)
    assert not parameters or set(parameters.split()) <= set(inspect.signature(found).parameters)


def test_litellm_reads_each_variable_and_argument_and_ships_the_tokenizer():
    package = Path(load_litellm().__file__).parent
    missing = {*litellm_internals.ENVIRONMENT, "litellm_logging_obj", "litellm_response_headers"}
    for path in package.rglob("*.py"):
        if missing and "proxy" not in path.parts:
            text = path.read_bytes()
            missing = {name for name in missing if name.encode() not in text}
    assert missing == set()
    assert litellm_internals.load_tokenizer().name == "o200k_base"


def test_no_other_module_reaches_into_litellm():
    used = set()
    for path in (ROOT / "lmact").rglob("*.py"):
        if path.name != "litellm_internals.py":
            text = path.read_text()
            assert not re.search(r"^\s*(from|import) litellm", text, re.M)
            used |= set(re.findall(r"(?:\blitellm|load_litellm\(\))\.(\w+)", text))
    assert used == DOCUMENTED


def test_the_requirement_allows_only_the_minor_version_that_is_tested():
    major, minor = map(int, TESTED_VERSION.split("."))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert f"litellm>={major}.{minor},<{major}.{minor + 1}" in project["dependencies"]
    assert metadata.version("litellm").startswith(f"{TESTED_VERSION}.")

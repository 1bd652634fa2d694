import gc
import os
import subprocess

import pytest
from hypothesis import settings

from lmact.cli.main import main

settings.register_profile("lmact", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("lmact")
# With torch and litellm loaded, a full collection takes a fraction of a second.
gc.set_threshold(50_000, 20, 20)


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left to `make test-slow`")


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """No test sees the developer's keys, W&B login or cached pools."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.endswith(("_API_KEY", "_API_BASE", "_BASE_URL")) or name.startswith("WANDB_"):
                patch.delenv(name)
        # Without bytecode, each of a hundred processes would compile lmact again.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        home = tmp_path_factory.mktemp("user")
        patch.setenv("LMACT_CACHE", str(home / "cache"))
        patch.setenv("LMACT_ZORK_URL", (home / "no-story").as_uri())
        patch.setenv("NETRC", str(home / "netrc"))
        for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
            patch.setenv(name, str(home / "wandb"))
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        yield


@pytest.fixture
def in_process(capsys):
    """Like `running.command`, without the seconds that a new process takes to import litellm."""

    def run(*words):
        status = main([*map(str, words)])
        return subprocess.CompletedProcess(words, status, *capsys.readouterr())

    return run

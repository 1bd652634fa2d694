import pytest

from lmact.demos import making


@pytest.fixture
def quick_pools(monkeypatch):
    """Pools are made in this process, with a rough random baseline."""
    monkeypatch.setattr(making, "usable_cores", lambda: 1)
    monkeypatch.setattr(making, "RANDOM_EPISODES", 100)

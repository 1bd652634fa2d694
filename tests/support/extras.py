"""Skips a test whose optional tool is missing, except in CI, which must have them all."""

import importlib.util
import os
import shutil

import pytest


def needs(reason, *, module=None, program=None):
    present = importlib.util.find_spec(module) if module else shutil.which(program)
    return pytest.mark.skipif(not present and not os.environ.get("LMACT_TEST_ALL"), reason=reason)


def hide(monkeypatch, module):
    """As if the module were not installed."""
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name, *rest: None if name == module else find(name, *rest),
    )

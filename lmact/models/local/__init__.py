"""Hugging Face chat and vision models, run in this process."""

from lmact.models.local.model import LocalModel

__all__ = ["LocalModel"]

"""Demonstrations from the LMAct authors' published archive, zipped or unpacked."""

from lmact.demos.archive.pool import open_archive

__all__ = ["open_archive"]

"""Judges each step of stored episodes, with no model call."""

"""Checks that users run on a task or a policy of their own."""

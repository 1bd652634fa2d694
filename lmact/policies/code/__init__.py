"""`method=code`: a model writes the policy as a Python function, which plays in a sandbox."""

from lmact.policies.code.method import Code

__all__ = ["Code"]

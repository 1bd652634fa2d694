"""LookALike: a large model watches the demonstrations and coaches a swarm of small ones."""

from lmact.policies.lookalike.policy import LookALike

__all__ = ["LookALike"]

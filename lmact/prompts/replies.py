"""The paper's strict reading of a reply."""


def read_action(reply: str, marker: str = "Action:") -> str:
    """The trimmed text after the last marker, or else the whole reply. Nothing is repaired."""
    return reply.rpartition(marker)[2].strip()

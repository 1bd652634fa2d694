"""From episodes to prompt parts, and from a reply to an action."""

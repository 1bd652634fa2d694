"""Whatever picks an action."""

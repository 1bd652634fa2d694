"""Parts in, reply and usage out."""

"""The stored format, its reader and writer, metrics and statistics."""

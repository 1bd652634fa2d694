"""One module or folder per task: rules, starts, renderers, expert and data."""

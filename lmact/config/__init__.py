"""From presets, overrides and keyword arguments to one typed spec for each run."""

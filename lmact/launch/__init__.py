"""From Hydra overrides to checked, wired and launched jobs."""

"""Offers the prompt environment to RL trainers through OpenEnv."""

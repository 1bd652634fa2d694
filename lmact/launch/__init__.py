"""Checks and prices a sweep's runs, and plays them under one budget. It knows nothing of Hydra."""

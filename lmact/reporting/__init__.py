"""Plots and HTML from stored results. Needs no engine, task or model."""

"""Trains and stores LoRA adapters for local models."""

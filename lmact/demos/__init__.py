"""Pools of demonstrations: storing, making, importing and sampling them."""

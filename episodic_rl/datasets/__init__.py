"""Logged episodes: recording them, reading them from any source, and writing them."""

"""Saved files: the archive, and the migrations that bring old ones up to date."""

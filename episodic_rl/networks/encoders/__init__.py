"""Turning any supported observation into one vector."""

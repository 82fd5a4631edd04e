"""Choosing actions from a trained network, with neither JAX nor torch."""

"""Recurrent Q-learning in JAX."""

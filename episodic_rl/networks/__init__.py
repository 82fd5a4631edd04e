"""Encoders, memory cores and heads, as Flax modules."""

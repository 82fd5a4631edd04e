"""Returns, losses and optimisers, as pure JAX functions."""

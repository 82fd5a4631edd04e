"""The memoryless control."""

import jax.numpy as jnp
from jax import Array

from episodic_rl.networks.cores.base import Core


class NoMemory(Core):
    """Remembers nothing and adds nothing. It shows what an agent scores without memory."""

    def initial_carry(self, batch_size: int) -> Array:
        return jnp.zeros((batch_size, 0))

    def __call__(self, carry: Array, inputs: Array, is_first: Array) -> tuple[Array, Array]:
        return carry, inputs[..., :0]

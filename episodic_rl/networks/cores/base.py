"""What the built-in cores are told about their place."""

import flax.linen as nn

from episodic_rl.kernels import Backend


class Core(nn.Module):
    """A core maps `(carry, inputs[B, T, D], is_first[B, T])` to `(carry, outputs[B, T, F])`.

    It forgets everything where `is_first` is true, and `initial_carry(batch_size)` gives its blank
    memory. A core of your own needs those two methods, but not this base class.

    Attributes:
        width: Units, for a core whose cost grows with their square.
        memory_size: Numbers of state, for a core whose cost grows only in proportion to them.
        horizon: The length of an episode, roughly.
        backend: The form of the kernels.
    """

    width: int
    memory_size: int
    horizon: int
    backend: Backend

"""Which of an actor's carries replay keeps, and where. The host and the device share this rule."""

from typing import NamedTuple

from episodic_rl.arrays import Integers


class CarryRule(NamedTuple):
    """The sizes that decide it. Its methods take numbers, or NumPy or JAX arrays."""

    ring_size: int
    sequence_len: int
    burn_in: int

    @property
    def per_env(self) -> int:
        """Windows start at least a row apart, so a place for each row of slots is enough."""
        return self.ring_size // self.sequence_len + 2

    def keeps(self, offset: Integers) -> Integers:
        """Whether a window may start at the observation so many steps into its episode."""
        return (offset > 0) & ((offset + self.burn_in) % self.sequence_len == 0)

    def slot(self, env: Integers, serial: Integers) -> Integers:
        """Returns where the carry from just before an observation is kept."""
        return env * self.per_env + serial // self.sequence_len % self.per_env

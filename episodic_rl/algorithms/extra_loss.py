"""A user's further term of the loss."""

from collections.abc import Callable, Mapping

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from episodic_rl.buffers import SequenceBatch
from episodic_rl.formats.columns import COLUMNS

Function = Callable[[SequenceBatch, Array], Array | tuple[Array, Mapping[str, Array]]]


class ExtraLoss(nn.Module):
    """Calls the function inside a module, so that any Flax layers that it makes get parameters."""

    function: Function

    @nn.compact
    def __call__(self, batch: SequenceBatch, features: Array) -> dict[str, Array]:
        """Returns the term as `extra_loss`, beside the function's own metrics."""
        result = self.function(batch, features)
        value, metrics = result if isinstance(result, tuple) else (result, {})
        if taken := sorted({*COLUMNS, "extra_loss", "errors", "finite", "id"} & set(metrics)):
            raise ValueError(f"extra_loss reports {taken}, which are names of ours; rename them")
        found = {"extra_loss": value, **metrics}
        if wrong := {name: jnp.shape(x) for name, x in found.items() if jnp.shape(x)}:
            raise ValueError(
                f"extra_loss gave the shapes {wrong}; return a scalar, or a scalar and a dict of "
                "scalars, such as means over batch.mask"
            )
        return {name: jnp.asarray(x, jnp.float32) for name, x in found.items()}

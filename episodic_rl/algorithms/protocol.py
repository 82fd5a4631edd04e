"""What the loops on the host and on the device ask of an algorithm."""

from typing import Protocol, Self

import jax
from jax import Array

from episodic_rl.arrays import Tree
from episodic_rl.buffers import SequenceBatch
from episodic_rl.kernels import Backend
from episodic_rl.networks.flat import Flat
from episodic_rl.networks.model import Model, Weights

Report = dict[str, Array]  # scalar metrics, `finite`, and `[B, T]` absolute `errors`


class Algorithm(Protocol):
    """Pure functions of a state, which is any tree of arrays that counts its `updates`.

    Attributes:
        model: The network that acts.
        layout: That of the state's parameter vectors, by which a file names their parts.
    """

    model: Model
    layout: Flat

    def using(self, backend: Backend) -> Self:
        """Returns the same algorithm with another form of its kernels."""

    def init(self, weights: Weights, seed: int) -> Tree:
        """Returns the state before any update, on the host."""

    def weights(self, state: Tree, best: bool = False) -> Weights:
        """Returns the weights to explore with, or the `best` ones to evaluate."""

    def update(self, state: Tree, batch: SequenceBatch, rate: Array) -> tuple[Tree, Report]:
        """Takes one step, unless the batch is empty or a value would not be finite."""


def learn(
    algorithm: Algorithm, state: Tree, batches: SequenceBatch, rate: Array
) -> tuple[Tree, Report]:
    """Makes one update for each entry along the first axis of `batches`."""
    return jax.lax.scan(lambda state, batch: algorithm.update(state, batch, rate), state, batches)


def by_update(batch: SequenceBatch, updates: int) -> SequenceBatch:
    """Reshapes `[updates * rows, ...]` to `[updates, rows, ...]`."""
    return jax.tree.map(lambda x: x.reshape(updates, len(x) // updates, *x.shape[1:]), batch)


def metrics_of(report: Report) -> Report:
    """Returns the entries that go to the logs."""
    return {name: x for name, x in report.items() if name not in ("errors", "finite", "id")}

"""One step of a GRU and of an LSTM, unit by unit, so that a scan and a kernel can share it."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

State = tuple[Array, ...]  # its first part is the output, which feeds the recurrent product
Gates = tuple[Array, ...]


class Cell(NamedTuple):
    """A gated step. `x` is the input's share of each gate, and `h` the state's.

    Attributes:
        step: Maps `(state, x, h)` to the next state.
        gradient: Maps those, and the next state's gradient, to the gradients of all three. It is
            written out because Mosaic GPU cannot lower the sums that `jax.vjp` makes.
        gates: How many gates there are.
        parts: How many arrays the state has.
    """

    step: Callable[[State, Gates, Gates], State]
    gradient: Callable[[State, Gates, Gates, State], tuple[State, Gates, Gates]]
    gates: int
    parts: int


def sigmoid(x: Array) -> Array:
    """The logistic function by way of tanh, which XLA evaluates faster on a CPU."""
    return 0.5 + 0.5 * jnp.tanh(0.5 * x)


def _gru_gates(x: Gates, h: Gates) -> Gates:
    reset, keep = sigmoid(x[0] + h[0]), sigmoid(x[1] + h[1])
    return reset, keep, jnp.tanh(x[2] + reset * h[2])


def _gru(state: State, x: Gates, h: Gates) -> State:
    _, keep, candidate = _gru_gates(x, h)
    return (candidate + keep * (state[0] - candidate),)


def _gru_gradient(state: State, x: Gates, h: Gates, later: State) -> tuple[State, Gates, Gates]:
    reset, keep, candidate = _gru_gates(x, h)
    to_candidate = later[0] * (1 - keep) * (1 - candidate * candidate)
    to_reset = to_candidate * h[2] * reset * (1 - reset)
    to_keep = later[0] * (state[0] - candidate) * keep * (1 - keep)
    to_x, to_h = (to_reset, to_keep, to_candidate), (to_reset, to_keep, to_candidate * reset)
    return (later[0] * keep,), to_x, to_h


def _lstm_gates(x: Gates, h: Gates) -> Gates:
    write, keep, candidate, show = (a + b for a, b in zip(x, h))
    return sigmoid(write), sigmoid(keep), jnp.tanh(candidate), sigmoid(show)


def _lstm(state: State, x: Gates, h: Gates) -> State:
    write, keep, candidate, show = _lstm_gates(x, h)
    cell = keep * state[1] + write * candidate
    return show * jnp.tanh(cell), cell


def _lstm_gradient(state: State, x: Gates, h: Gates, later: State) -> tuple[State, Gates, Gates]:
    write, keep, candidate, show = _lstm_gates(x, h)
    squashed = jnp.tanh(keep * state[1] + write * candidate)
    to_cell = later[1] + later[0] * show * (1 - squashed * squashed)
    to_gates = (
        to_cell * candidate * write * (1 - write),
        to_cell * state[1] * keep * (1 - keep),
        to_cell * write * (1 - candidate * candidate),
        later[0] * squashed * show * (1 - show),
    )
    return (0 * to_cell, to_cell * keep), to_gates, to_gates


GRU = Cell(_gru, _gru_gradient, gates=3, parts=1)
LSTM = Cell(_lstm, _lstm_gradient, gates=4, parts=2)

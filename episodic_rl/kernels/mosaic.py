"""A gated recurrence as one GPU kernel forward and one backward, in Pallas.

They use its Mosaic GPU back end, since JAX 0.12 has no other. A block of 128 threads runs one row
through all its steps, with a unit to a thread. The units share their state through shared memory,
so a step is a float32 matrix-vector product with no reduction across threads.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from episodic_rl.kernels.cells import Cell, Gates, State

_THREADS = 128
_UNROLL = 8  # rows of the matrix whose loads are in flight together
Ref = Any  # Pallas has no public type for a kernel's arguments


def forward(
    cell: Cell, interpret: bool, kernel: Array, state: State, inputs: Array, keep: Array
) -> State:
    """Returns each part of the state after every step.

    Args:
        cell: One step.
        interpret: Whether to run the kernel in Pallas's interpreter, which needs no GPU.
        kernel: `[W, gates * W]`.
        state: Parts of `[B, W]`.
        inputs: `[T, B, gates * W]`.
        keep: `[T, B, 1]`. It is 0 where the state is cleared before the step.
    """
    (steps, rows, _), width, parts = inputs.shape, len(kernel), range(len(state))
    gates = range(kernel.shape[1] // width)

    def body(row: Array, matrix: Ref, first: Ref, x: Ref, keep: Ref, out: Ref, shared: Ref) -> None:
        def step(t: Array, state: State) -> State:
            now = tuple(x[t, row, gate] for gate in gates)
            state = tuple(part * keep[t, row] for part in state)
            shared[0] = state[0]
            state = cell.step(state, now, _product(shared, matrix, width))
            for part in parts:
                out[part, t, row] = state[part]
            return state

        jax.lax.fori_loop(0, steps, step, tuple(first[part, row] for part in parts))

    first = _padded(jnp.stack(state))
    arguments = _matrix(kernel.reshape(1, width, -1, width)), first, _by_gate(inputs, width)
    shape = (len(parts), steps, *first.shape[1:])
    (out,) = _launch(body, [shape], (1, shape[-1]), rows, interpret)(*arguments, keep[..., 0])
    return tuple(out[..., :width])


def backward(
    cell: Cell,
    interpret: bool,
    kernel: Array,
    before: State,
    inputs: Array,
    products: Array,
    keep: Array,
    cotangents: State,
) -> tuple[State, Array, Array]:
    """Returns the gradients of the first state, of `inputs` and of `products`.

    `before` is the state that each step began with, and `products` is `before[0] @ kernel`.
    """
    (steps, rows, _), width, parts = inputs.shape, len(kernel), range(len(before))
    gates = range(kernel.shape[1] // width)

    def body(row: Array, matrix: Ref, *refs: Ref) -> None:
        before, x, h, keep, own, to_state, to_x, to_h, shared = refs

        def step(back: Array, later: State) -> State:
            t = steps - 1 - back
            state = tuple(before[part, t, row] for part in parts)
            by_x, by_h = (tuple(ref[t, row, gate] for gate in gates) for ref in (x, h))
            total = tuple(later[part] + own[part, t, row] for part in parts)
            earlier, by_x, by_h = cell.gradient(state, by_x, by_h, total)
            for gate in gates:
                to_x[t, row, gate] = by_x[gate]
                to_h[t, row, gate] = shared[gate] = by_h[gate]
            earlier = (earlier[0] + _product(shared, matrix, width)[0], *earlier[1:])
            return tuple(part * keep[t, row] for part in earlier)

        zeros = tuple(0 * own[part, 0, row] for part in parts)
        for part, value in enumerate(jax.lax.fori_loop(0, steps, step, zeros)):
            to_state[part, row] = value

    x, h = _by_gate(inputs, width), _by_gate(products, width)
    states, own = (_padded(jnp.stack(each)) for each in (before, cotangents))
    shapes = [(len(parts), rows, x.shape[-1]), x.shape, x.shape]
    call = _launch(body, shapes, x.shape[2:], rows, interpret)
    matrix = _matrix(kernel.T.reshape(-1, width, 1, width))
    to_state, to_x, to_h = (
        out[..., :width] for out in call(matrix, states, x, h, keep[..., 0], own)
    )
    return tuple(to_state), to_x.reshape(inputs.shape), to_h.reshape(inputs.shape)


def _product(shared: Ref, matrix: Ref, width: int) -> Gates:
    """Multiplies the `[n, W]` values in shared memory by an `[n, W, m, W]` matrix."""

    def add(block: Any, sums: Gates | None) -> Gates:
        for unit in (block * _UNROLL + offset for offset in range(_UNROLL)):
            for source in range(matrix.shape[0]):
                value = shared[source, unit]
                terms = tuple(value * matrix[source, unit, to] for to in range(matrix.shape[2]))
                sums = terms if sums is None else tuple(a + b for a, b in zip(sums, terms))
        assert sums
        return sums

    return jax.lax.fori_loop(1, -(-width // _UNROLL), add, add(0, None))


def _launch(
    body: Callable[..., None],
    shapes: Sequence[tuple[int, ...]],
    shared: tuple[int, ...],
    rows: int,
    interpret: bool,
) -> Callable[..., Sequence[Array]]:
    """Returns a call of `body(row, *inputs, *outputs, shared)` for each row."""
    outputs = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    scratch = [plgpu.SMEM(shared, jnp.float32)]
    row = functools.partial(pl.program_id, 0) if interpret else lambda: jax.lax.axis_index("row")

    def recurrence(*refs: Ref) -> None:
        body(row(), *refs)

    if interpret:
        return pl.pallas_call(
            recurrence, outputs, grid=(rows,), scratch_shapes=scratch, interpret=True
        )
    return plgpu.kernel(
        recurrence, out_type=outputs, scratch_types=scratch, grid=(rows,), grid_names=("row",)
    )


def _padded(array: Array, axis: int = -1, multiple: int = _THREADS) -> Array:
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, -array.shape[axis] % multiple)
    return jnp.pad(array, widths)


def _matrix(matrix: Array) -> Array:
    """Pads with zeros, so that the spare threads add nothing to any product."""
    return _padded(_padded(matrix), 1, _UNROLL)


def _by_gate(array: Array, width: int) -> Array:
    return _padded(array.reshape(*array.shape[:-1], -1, width))

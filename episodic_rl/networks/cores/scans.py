"""The two kinds of recurrence that the cores are built on. Both reset where `is_first` is true."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

Cell = Callable[[tuple[Array, ...], Array, Array], tuple[Array, ...]]


def linear_scan(
    state: Array,
    decay: Array,
    inputs: Array,
    is_first: Array,
    parallel: bool,
    times: Callable[[Array, Array], Array] = jnp.multiply,
) -> Array:
    """Returns every `h[t] = times(decay[t], h[t - 1]) + inputs[t]`, as `[B, T, ...]`.

    Args:
        state: `[B, ...]`, from before the first step.
        decay: Broadcasts to `inputs`.
        inputs: `[B, T, ...]`.
        is_first: `[B, T]`.
        parallel: Whether to take `log T` wide steps, and not `T` narrow ones.
        times: An associative product.
    """
    keep = (~is_first).reshape(is_first.shape + (1,) * (inputs.ndim - 2)).astype(inputs.dtype)
    if parallel:

        def combine(early: tuple[Array, Array], late: tuple[Array, Array]) -> tuple[Array, Array]:
            return times(late[0], early[0]), times(late[0], early[1]) + late[1]

        decays, sums = jax.lax.associative_scan(combine, (decay * keep, inputs), axis=1)
        return times(decays, state[:, None]) + sums

    return _sequential(times, state, *_time_major((decay, keep, inputs))).swapaxes(0, 1)


def gated_scan(
    cell: Cell, kernel: Array, state: tuple[Array, ...], inputs: Array, is_first: Array
) -> tuple[tuple[Array, ...], Array]:
    """Runs `state = cell(state, inputs[t], state[0] @ kernel)`, and returns each `state[0]` too."""
    keep = (~is_first)[..., None].astype(inputs.dtype)
    states = _unroll(cell, kernel, state, *_time_major((inputs, keep)))
    return tuple(part[-1] for part in states), states[0].swapaxes(0, 1)


def _time_major(arrays: Any) -> Any:
    return jax.tree.map(lambda array: array.swapaxes(0, 1), arrays)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _sequential(times: Any, state: Array, decay: Array, keep: Array, inputs: Array) -> Array:
    def step(h: Array, now: tuple[Any, Array, Array]) -> tuple[Array, Array]:
        h = times(decay[0] if now[0] is None else now[0], h) * now[1] + now[2]
        return h, h

    return jax.lax.scan(step, state, (decay if len(decay) > 1 else None, keep, inputs))[1]


def _sequential_forward(times: Any, state: Array, decay: Array, keep: Array, inputs: Array) -> Any:
    states = _sequential(times, state, decay, keep, inputs)
    return states, (state, decay, keep, states)


def _sequential_backward(times: Any, saved: Any, cotangents: Array) -> Any:
    # Only the state's gradient has to be passed along. The decay's follows from it all at once.
    state, decay, keep, states = saved

    def step(later: Array, now: tuple[Any, Array, Array]) -> tuple[Array, Array]:
        total = later + now[2]
        pull = jax.vjp(lambda h: times(decay[0] if now[0] is None else now[0], h), state)[1]
        return pull(total * now[1])[0], total

    steps = (decay if len(decay) > 1 else None, keep, cotangents)
    to_state, to_inputs = jax.lax.scan(step, jnp.zeros_like(state), steps, reverse=True)
    before = jnp.concatenate([state[None], states[:-1]])
    (to_decay,) = jax.vjp(lambda decay: times(decay, before), decay)[1](to_inputs * keep)
    return to_state, to_decay, None, to_inputs


_sequential.defvjp(_sequential_forward, _sequential_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _unroll(cell: Cell, kernel: Array, state: Any, inputs: Array, keep: Array) -> Any:
    def step(state: Any, now: tuple[Array, Array]) -> tuple[Any, Any]:
        state = tuple(part * now[1] for part in state)
        state = cell(state, now[0], state[0] @ kernel)
        return state, state

    return jax.lax.scan(step, state, (inputs, keep))[1]


def _unroll_forward(cell: Cell, kernel: Array, state: Any, inputs: Array, keep: Array) -> Any:
    states = _unroll(cell, kernel, state, inputs, keep)
    return states, (kernel, state, inputs, keep, states)


def _unroll_backward(cell: Cell, saved: Any, cotangents: Any) -> Any:
    # Left to itself, JAX adds to the kernel's gradient at every step. One product at the end is
    # much faster for the few rows of a packed batch.
    kernel, state, inputs, keep, states = saved
    before = tuple(jnp.concatenate([a[None], b[:-1]]) * keep for a, b in zip(state, states))
    hidden, transposed = before[0].reshape(-1, kernel.shape[0]), kernel.T

    def step(later: Any, now: Any) -> tuple[Any, Any]:
        own, keep, *arguments = now
        pull = jax.vjp(cell, *arguments)[1]
        earlier, to_inputs, to_product = pull(tuple(a + b for a, b in zip(later, own)))
        earlier = (earlier[0] + to_product @ transposed, *earlier[1:])
        return tuple(part * keep for part in earlier), (to_inputs, to_product)

    steps = (cotangents, keep, before, inputs, (hidden @ kernel).reshape(inputs.shape))
    zeros = jax.tree.map(jnp.zeros_like, state)
    to_state, (to_inputs, to_product) = jax.lax.scan(step, zeros, steps, reverse=True)
    return hidden.T @ to_product.reshape(len(hidden), -1), to_state, to_inputs, None


_unroll.defvjp(_unroll_forward, _unroll_backward)

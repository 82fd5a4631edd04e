"""A linear recurrence, step by step on a CPU and by an associative scan on an accelerator."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from episodic_rl.kernels.backend import Backend

Product: TypeAlias = Callable[[Array, Array], Array]
_RADIX = 4  # spans that one level of the associative scan joins


class Field(NamedTuple):
    """How numbers multiply: `a * b`, and `conj(a) * b`, which takes a gradient back through it."""

    times: Product
    conjugate_times: Product


def _complex_times(turn: int, a: Array, b: Array) -> Array:
    sign = np.array([-turn, turn], np.float32).reshape((1,) * (a.ndim - 2) + (2, 1))
    return a[..., :1, :] * b + sign * a[..., 1:, :] * jnp.flip(b, axis=-2)


REAL = Field(jnp.multiply, jnp.multiply)
COMPLEX = Field(functools.partial(_complex_times, 1), functools.partial(_complex_times, -1))


def linear_scan(
    state: Array,
    decay: Array,
    inputs: Array,
    is_first: Array,
    backend: Backend,
    field: Field = REAL,
) -> Array:
    """Returns every `h[t] = decay[t] * h[t - 1] + inputs[t]`, as `[B, T, ...]`.

    Args:
        state: `[B, ...]`, from before the first step.
        decay: Has the axes of `inputs`, and broadcasts to it.
        inputs: `[B, T, ...]`.
        is_first: `[B, T]`. The state is cleared before these steps.
        backend: The form to use.
        field: `REAL`, or `COMPLEX` for numbers whose two parts lie along the second-last axis.
    """
    keep = (~is_first).reshape(is_first.shape + (1,) * (inputs.ndim - 2)).astype(inputs.dtype)
    return _scan(field, backend.parallel, state, decay, keep, inputs)


def associative(
    decay: Array,
    inputs: Array,
    episode: Array | None = None,
    reverse: bool = False,
    times: Product = jnp.multiply,
    apply: Product = jnp.multiply,
) -> Array:
    """Returns every `h[t] = apply(decay[t], h[t - 1]) + inputs[t]` from zero, in `log T` steps.

    This is Hillis and Steele's scan. It does more work than `jax.lax.associative_scan`, but in
    simpler kernels that compile in half the time.

    Args:
        decay: `[T, ...]`, or `[1, ...]` if it is the same at every step.
        inputs: `[T, ...]`.
        episode: `[T, ...]` numbers. Nothing passes between steps whose numbers differ.
        reverse: Whether time runs backwards.
        times: Composes two decays.
        apply: Applies one.
    """

    def earlier(array: Array, by: int) -> Array:
        edges = [((-by, by, 0) if reverse else (by, -by, 0)), *[(0, 0, 0)] * (array.ndim - 1)]
        return jax.lax.pad(array, jnp.zeros((), array.dtype), edges) if len(array) > 1 else array

    span = 1
    while span < len(inputs):
        # Unchecked, XLA fuses the levels into one kernel that recomputes each many times.
        decay, inputs = part = jax.lax.optimization_barrier((decay, inputs))
        for by in range(span, min(_RADIX * span, len(inputs)), span):
            term = apply(decay, earlier(part[1], by))
            inputs += term if episode is None else term * (earlier(episode, by) == episode)
            decay = times(decay, earlier(part[0], by))
        span *= _RADIX
    return inputs


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _scan(
    field: Field, parallel: bool, state: Array, decay: Array, keep: Array, inputs: Array
) -> Array:
    times = field.times
    if parallel:
        decay, keep, inputs = (array.swapaxes(0, 1) for array in (decay, keep, inputs))
        first = times(decay[:1], state[None]) * keep[:1] + inputs[:1]
        inputs, episode = jnp.concatenate([first, inputs[1:]]), jnp.cumsum(1 - keep, axis=0)
        return associative(decay, inputs, episode, False, times, times).swapaxes(0, 1)

    def step(h: Array, decay: Array, keep: Array, x: Array) -> tuple[Array, Array]:
        h = times(decay, h) * keep + x
        return h, h

    return _over_time(step, state, decay, keep, inputs)


def _forward(field: Field, parallel: bool, *arguments: Array) -> tuple[Array, tuple[Array, ...]]:
    states = _scan(field, parallel, *arguments)
    return states, (*arguments[:3], states)


def _backward(
    field: Field, parallel: bool, saved: tuple[Array, ...], cotangents: Array
) -> tuple[Array | None, ...]:
    # Only the state's gradient has to be passed along. The decay's follows from it all at once.
    (state, decay, keep, states), (times, pull) = saved, field

    def step(later: Array, decay: Array, keep: Array, own: Array) -> tuple[Array, Array]:
        total = later + own
        return pull(decay, total * keep), total

    if parallel:
        by_time = jnp.roll(decay, -1, axis=1), cotangents, jnp.cumsum(1 - keep, axis=1)
        following, own, episode = (array.swapaxes(0, 1) for array in by_time)
        to_inputs = associative(following, own, episode, True, times, pull).swapaxes(0, 1)
    else:
        to_inputs = _over_time(step, jnp.zeros_like(state), decay, keep, cotangents, reverse=True)
    each = pull(jnp.concatenate([state[:, None], states[:, :-1]], axis=1), to_inputs)
    if decay.shape[:2] == (1, 1):  # a CPU sums faster by a product
        each = jnp.tensordot(keep.reshape(keep.shape[:2]), each, 2)[None, None]
    else:
        each *= keep
    shared = tuple(axis for axis, size in enumerate(decay.shape) if size == 1)
    to_state = pull(decay[:, 0], to_inputs[:, 0] * keep[:, 0])
    return to_state, each.sum(axis=shared, keepdims=True), None, to_inputs


_scan.defvjp(_forward, _backward)


def _over_time(
    step: Callable[..., tuple[Array, Array]], state: Array, *arrays: Array, reverse: bool = False
) -> Array:
    """Scans along the second axis, which spares a CPU two transposes. An axis of 1 is shared."""
    steps = arrays[-1].shape[1]
    if steps == 1:
        return step(state, *(array[:, 0] for array in arrays))[1][:, None]

    def body(so_far: tuple[Array, Array], time: Array) -> tuple[tuple[Array, Array], None]:
        now = (
            jax.lax.dynamic_index_in_dim(x, time, 1, False) if x.shape[1] > 1 else x[:, 0]
            for x in arrays
        )
        state, output = step(so_far[0], *now)
        return (state, jax.lax.dynamic_update_index_in_dim(so_far[1], output, time, 1)), None

    times = jnp.arange(steps, dtype=jnp.uint32)
    return jax.lax.scan(body, (state, jnp.zeros_like(arrays[-1])), times, reverse=reverse)[0][1]

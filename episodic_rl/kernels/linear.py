"""A linear recurrence, step by step on a CPU and by an associative scan on an accelerator."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from episodic_rl.kernels.backend import Backend

Product: TypeAlias = Callable[[Array, Array], Array]
_RADIX = 4  # spans that one level of the associative scan joins


def linear_scan(
    state: Array,
    decay: Array,
    inputs: Array,
    is_first: Array,
    backend: Backend,
    times: Product = jnp.multiply,
) -> Array:
    """Returns every `h[t] = times(decay[t], h[t - 1]) + inputs[t]`, as `[B, T, ...]`.

    Args:
        state: `[B, ...]`, from before the first step.
        decay: Broadcasts to `inputs`.
        inputs: `[B, T, ...]`.
        is_first: `[B, T]`. The state is cleared before these steps.
        backend: The form to use.
        times: A product that is associative and commutative.
    """
    keep = (~is_first).reshape(is_first.shape + (1,) * (inputs.ndim - 2)).astype(inputs.dtype)
    by_time = (array.swapaxes(0, 1) for array in (decay, keep, inputs))
    return _scan(times, backend.parallel, state, *by_time).swapaxes(0, 1)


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
    times: Product, parallel: bool, state: Array, decay: Array, keep: Array, inputs: Array
) -> Array:
    if parallel:
        first = times(decay[:1], state[None]) * keep[:1] + inputs[:1]
        inputs = jnp.concatenate([first, inputs[1:]])
        return associative(decay, inputs, jnp.cumsum(1 - keep, axis=0), False, times, times)

    def step(h: Array, now: tuple[Array | None, Array, Array]) -> tuple[Array, Array]:
        h = times(decay[0] if now[0] is None else now[0], h) * now[1] + now[2]
        return h, h

    return jax.lax.scan(step, state, (decay if len(decay) > 1 else None, keep, inputs))[1]


def _forward(times: Product, parallel: bool, *arguments: Array) -> tuple[Array, tuple[Array, ...]]:
    states = _scan(times, parallel, *arguments)
    return states, (*arguments[:3], states)


def _backward(
    times: Product, parallel: bool, saved: tuple[Array, ...], cotangents: Array
) -> tuple[Array | None, ...]:
    # Only the state's gradient has to be passed along. The decay's follows from it all at once.
    state, decay, keep, states = saved

    def pull(decay: Array, later: Array) -> Array:
        return jax.vjp(lambda h: times(decay, h), later)[1](later)[0]

    def step(later: Array, now: tuple[Array | None, Array, Array]) -> tuple[Array, Array]:
        total = later + now[2]
        return pull(decay[0] if now[0] is None else now[0], total * now[1]), total

    if parallel:
        following, episode = jnp.roll(decay, -1, axis=0), jnp.cumsum(1 - keep, axis=0)
        to_inputs = associative(following, cotangents, episode, True, times, pull)
        to_state = pull(decay[0], to_inputs[0] * keep[0])
    else:
        steps = (decay if len(decay) > 1 else None, keep, cotangents)
        to_state, to_inputs = jax.lax.scan(step, jnp.zeros_like(state), steps, reverse=True)
    before = jnp.concatenate([state[None], states[:-1]])
    (to_decay,) = jax.vjp(lambda decay: times(decay, before), decay)[1](to_inputs * keep)
    return to_state, to_decay, None, to_inputs


_scan.defvjp(_forward, _backward)

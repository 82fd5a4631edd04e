"""The arithmetic of Q-learning targets, as pure functions of `[B, T]` arrays."""

import jax
import jax.numpy as jnp
from jax import Array

_RESCALE_SLOPE = 1e-3


def lambda_returns(reward: Array, discount: Array, next_value: Array, trace: Array) -> Array:
    """Computes `G[t] = r[t] + d[t] * ((1 - c[t]) * v[t] + c[t] * G[t + 1])`.

    Args:
        reward: The reward of step `t`.
        discount: Gamma, or 0 where step `t` is terminal.
        next_value: The bootstrap value of the observation that step `t` led to.
        trace: How far to trust the return of step `t + 1`. It must be 0 where there is no such
            step. Lambda gives Peng's Q(lambda); zero at exploratory actions gives Watkins's.
    """

    def step(later: Array, terms: tuple[Array, Array]) -> tuple[Array, Array]:
        now = terms[0] + terms[1] * later
        return now, now

    terms = (reward + discount * (1 - trace) * next_value).T, (discount * trace).T
    return jax.lax.scan(step, jnp.zeros_like(terms[0][0]), terms, reverse=True)[1].T


def n_step_returns(
    reward: Array, discount: Array, next_value: Array, continues: Array, n: int
) -> Array:
    """Sums up to `n` rewards and bootstraps, sooner where `continues` says no step follows."""

    def lengthen(_: int, returns: Array) -> Array:
        return reward + discount * jnp.where(continues, following(returns), next_value)

    return jax.lax.fori_loop(1, n, lengthen, reward + discount * next_value)


def following(values: Array) -> Array:
    """Returns the value of step `t + 1` at `t`, and zero at the last step."""
    return jnp.concatenate([values[:, 1:], jnp.zeros_like(values[:, :1])], axis=1)


def rescale(value: Array) -> Array:
    """Squashes values as Pohlen et al. 2018 and R2D2 do."""
    return value / (jnp.sqrt(jnp.abs(value) + 1) + 1) + _RESCALE_SLOPE * value


def unrescale(squashed: Array) -> Array:
    """Inverts `rescale`, in a form that loses no digits near zero."""
    size, slope = jnp.abs(squashed), 1 + 2 * _RESCALE_SLOPE
    root = 2 * size / (slope + jnp.sqrt(slope**2 + 4 * _RESCALE_SLOPE * size))
    return jnp.sign(squashed) * root * (root + 2)

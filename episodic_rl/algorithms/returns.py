"""The arithmetic of Q-learning targets, as pure functions of `[B, T]` arrays."""

import jax
import jax.numpy as jnp
from jax import Array

from episodic_rl.kernels.linear import associative


def lambda_returns(
    reward: Array, discount: Array, next_value: Array, trace: Array, parallel: bool = False
) -> Array:
    """Computes `G[t] = r[t] + d[t] * ((1 - c[t]) * v[t] + c[t] * G[t + 1])`.

    Args:
        reward: The reward of step `t`.
        discount: Gamma, or 0 where step `t` is terminal.
        next_value: The bootstrap value of the observation that step `t` led to.
        trace: How far to trust the return of step `t + 1`. It must be 0 where there is no such
            step. Lambda gives Peng's Q(lambda); zero at exploratory actions gives Watkins's.
        parallel: Whether to use an associative scan.
    """

    def step(later: Array, terms: tuple[Array, Array]) -> tuple[Array, Array]:
        now = terms[0] + terms[1] * later
        return now, now

    terms = (reward + discount * (1 - trace) * next_value).T, (discount * trace).T
    if parallel:
        return associative(terms[1], terms[0], reverse=True).T
    return jax.lax.scan(step, jnp.zeros_like(terms[0][0]), terms, reverse=True)[1].T


def n_step_returns(
    reward: Array, discount: Array, next_value: Array, continues: Array, n: int
) -> Array:
    """Sums up to `n` rewards and bootstraps, sooner where `continues` says no step follows."""
    returns = reward + discount * next_value
    # `gain + scale * G[t + span]` is `span` more steps in front of G. Doubling it needs no loop.
    gain, scale, span = jnp.where(continues, reward, returns), discount * continues, 1
    while span < n:
        if (n - 1) & span:
            returns = gain + scale * following(returns, span)
        gain, scale = gain + scale * following(gain, span), scale * following(scale, span)
        span *= 2
    return returns


def following(values: Array, by: int = 1) -> Array:
    """Returns the value of step `t + by` at `t`, and zero past the last step."""
    return jnp.concatenate([values[:, by:], jnp.zeros_like(values[:, :by])], axis=1)

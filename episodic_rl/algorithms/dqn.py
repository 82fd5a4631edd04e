"""Recurrent double Q-learning with lambda-returns: the update, and then its equations."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from episodic_rl.actions import Actions
from episodic_rl.algorithms.descent import Descent, State, after_burn_in, inputs_of
from episodic_rl.algorithms.offline import IMITATED, conservative_loss
from episodic_rl.algorithms.protocol import Report
from episodic_rl.algorithms.returns import (
    at,
    bounded,
    count,
    discounts,
    following,
    lambda_returns,
    n_step_returns,
)
from episodic_rl.arrays import AnyArray, Tree
from episodic_rl.buffers import SequenceBatch
from episodic_rl.config import RecurrentConfig
from episodic_rl.networks.q_network import rescale, unrescale

_CONSERVATISM, _GUIDANCE = 0.05, 0.5  # the weights of CQL's term, offline and on demonstrations
_LEAST_KEPT = {"watkins": 0.0, "adaptive": 0.25, "peng": 1.0}  # of a trace, at a random action
_SHARPNESS = 6.0


class Head(NamedTuple):
    """What one Q-function's loss needs besides its values.

    Attributes:
        gamma: Its discount.
        value_unit: The return that it writes as 1.
        reward_unit: The size of a typical reward.
        lowest_return: The least that has been seen, or 0.
        highest_return: Likewise the most.
        reward: `[B, T + 1, actions]`. The predicted next reward, in the env's units.
        reach: How many times as far its trace reaches as `trace_lambda` says.
    """

    gamma: Array
    value_unit: Array
    reward_unit: Array
    lowest_return: AnyArray
    highest_return: AnyArray
    reward: Array
    reach: AnyArray | float = 1


class Loss(NamedTuple):
    """A batch's loss, its mean Q in the env's units, and its `[B, T]` absolute TD errors."""

    value: Array
    q: Array
    errors: Array

    def report(self) -> Report:
        """Returns them under the names of metrics."""
        return {"loss": self.value, "q": self.q, "errors": self.errors}


class QLearning(Descent):
    """An `Algorithm` for discrete actions."""

    config: RecurrentConfig
    prediction_weight = 0.01
    consistent = False  # see `q_loss`

    def update(self, state: State, batch: SequenceBatch, rate: Array) -> tuple[State, Report]:
        gamma = jnp.float32(self.model.network.discounts or self.config.discount)
        new = self.observe(state, batch, gamma)
        grads, report, collections = self.gradient(self.loss, new, batch)
        new = self.step(new._replace(collections=collections), grads, batch, rate)
        return self.finish(state, new, grads, report, batch, rate)

    def loss(
        self, params: Array, state: State, batch: SequenceBatch
    ) -> tuple[Array, tuple[Report, Tree]]:
        """Returns the loss, with its report and the collections as it left them."""
        inputs, scales = inputs_of(batch), state.normaliser
        online, extra, (report, collections) = self.unroll(params, state, batch, inputs)
        target = self.unroll_target(state, batch, inputs)
        head = Head(
            gamma=jnp.float32(self.config.discount),
            value_unit=scales.value_unit,
            reward_unit=scales.reward_unit,
            lowest_return=scales.lowest_return,
            highest_return=scales.highest_return,
            reward=jax.lax.stop_gradient(online.parts[:, :, 0]) * scales.value_unit,
        )
        steps = after_burn_in(batch, self.config.burn_in)
        loss = self.head_loss(head, online.parts, target.parts.sum(axis=2), steps)
        return loss.value + extra, (report | loss.report(), collections)

    def head_loss(self, head: Head, parts: Array, target_q: Array, batch: SequenceBatch) -> Loss:
        """Returns `q_loss`, and on a dataset's steps the term that prefers their actions."""
        config, actions, parallel = self.config, self.model.actions, self.model.backend.parallel
        loss = q_loss(config, actions, parts, target_q, batch, head, parallel, self.consistent)
        if IMITATED not in batch.extras:
            return loss
        term = conservative_loss(actions, parts[:, :-1].sum(axis=2), batch)
        if self.offline and config.offline_method == "cloning":
            return loss._replace(value=term)
        weight = config.imitation_weight * (_CONSERVATISM if self.offline else _GUIDANCE)
        return loss._replace(value=loss.value + weight * term)


def q_loss(
    config: RecurrentConfig,
    actions: Actions,
    parts: Array,
    target_q: Array,
    batch: SequenceBatch,
    head: Head,
    parallel: bool = False,
    consistent: bool = False,
) -> Loss:
    """Returns the mean squared error over the steps under `batch.mask`, so that Q is a true mean.

    Args:
        config: The settings.
        actions: Their form.
        parts: `[B, T + 1, parts, actions]`. The online network's parts of Q.
        target_q: `[B, T + 1, actions]`. The target network's Q.
        batch: The steps, without their burn-in.
        head: Which Q this is.
        parallel: Whether returns use an associative scan.
        consistent: Whether an action that changed nothing is taken to be repeated, as a policy
            without memory would repeat it (Bellemare et al. 2016).
    """
    mask, unit = batch.mask, head.value_unit
    reward = jnp.where(mask, batch.reward / unit, 0)
    discount = discounts(head.gamma, batch)
    continues = following(mask)  # an episode boundary is masked, so this never spans one

    selector = jax.lax.stop_gradient(parts).sum(axis=2) if config.double_q else target_q
    if "action_mask" in batch.extras:
        selector = jnp.where(batch.extras["action_mask"], selector, -jnp.inf)
    best = actions.features(actions.best(selector[:, 1:], jnp))
    chosen = actions.features(batch.action)
    if consistent:
        best = jnp.where(_unchanged(batch)[..., None], chosen, best)
    next_value = at(target_q[:, 1:], best)
    if config.value_rescaling:
        next_value = unrescale(next_value)
    next_value = bounded(next_value, head.lowest_return, head.highest_return, unit)

    if config.n_step:
        returns = n_step_returns(reward, discount, next_value, continues, config.n_step)
    else:
        surprise = (following(reward) * unit - at(head.reward[:, 1:], best)) / head.reward_unit
        kept = trace_kept(config, (following(chosen) == best).all(axis=-1), surprise)
        trace = kept * continues * np.float32(config.trace_lambda) ** (1 / head.reach)
        returns = lambda_returns(reward, discount, next_value, trace, parallel)
    if config.value_rescaling:
        returns = rescale(returns)

    targets = (
        jnp.stack([reward, returns - reward], -1) if parts.shape[2] > 1 else returns[..., None]
    )
    taken = at(parts[:, :-1], chosen[:, :, None])
    errors = jnp.where(mask[..., None], targets - taken, 0)
    weights = mask / count(mask)
    value = (optax.l2_loss(errors).sum(axis=-1) * batch.weight * weights).sum()
    q = unrescale(taken.sum(axis=-1)) if config.value_rescaling else taken.sum(axis=-1)
    return Loss(value, unit * (weights * q).sum(), jnp.abs(errors.sum(axis=-1)))


def trace_kept(config: RecurrentConfig, is_greedy: Array, surprise: Array) -> Array:
    """Returns the share of the trace that survives each step.

    Args:
        config: The settings.
        is_greedy: Whether the next action was the greedy one.
        surprise: Its reward less that predicted for the greedy one, in typical rewards. The
            adaptive trace counts an action as greedy if it was rewarded alike.
    """
    alike = jnp.zeros_like(surprise)
    if config.trace == "adaptive" and (config.reward_head or config.adapt):
        alike = jnp.exp(-_SHARPNESS * jnp.abs(surprise))
    least = _LEAST_KEPT[config.trace]
    return least + (1 - least) * jnp.where(is_greedy, 1, alike)


def _unchanged(batch: SequenceBatch) -> Array:
    """Returns the steps after which the observation and any mask are the same, `[B, T]`."""
    seen = jax.tree.leaves((batch.obs, batch.extras.get("action_mask")))
    same = [(x[:, 1:] == x[:, :-1]).reshape(*batch.mask.shape, -1).all(axis=-1) for x in seen]
    return jnp.stack(same).all(axis=0)

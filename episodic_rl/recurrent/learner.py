"""The update of recurrent Q-learning, as pure functions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from episodic_rl import targets
from episodic_rl.buffers import SequenceBatch
from episodic_rl.config import RecurrentConfig
from episodic_rl.networks.normaliser import Normaliser
from episodic_rl.recurrent.model import Model, Weights
from episodic_rl.runs.acting import Percept

METRICS = ("loss", "q", "grad_norm")
_RAMP_UPDATES = 20  # the rate rises from zero while Adam's moments are still rough
_DECAY_UPDATES = 1_500  # weight decay comes in slowly: early on, it only holds learning back
_DENSE = 0.5  # the share of paid steps from which the whole rate is used
_CACHED = 1_000  # steps whose activations stay in a CPU's cache
_LEAST_KEPT = {"watkins": 0.0, "adaptive": 0.25, "peng": 1.0}  # of a trace, where it explored
_SHARPNESS = 6.0


class LearnerState(NamedTuple):
    """All that an update changes. `params` and `target` are flat vectors."""

    params: Any
    target: Any
    normaliser: Normaliser
    optimiser: Any
    updates: Any

    def best(self, config: RecurrentConfig) -> Weights:
        """The weights to evaluate: a soft target is a running average, and so is steadier."""
        return Weights(self.target if config.target_every == 1 else self.params, self.normaliser)


def initial_state(model: Model, weights: Weights) -> LearnerState:
    """Returns the state before any update, on the host."""
    shapes = jax.eval_shape(_optimiser(model.config).init, weights.params)
    optimiser = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    params, normaliser = weights
    return LearnerState(params, params.copy(), normaliser, optimiser, np.zeros((), np.int32))


def learn(
    model: Model, state: LearnerState, batches: SequenceBatch, rate: Array
) -> tuple[LearnerState, dict[str, Array]]:
    """Makes one `update` for each entry along the first axis of `batches`."""
    return jax.lax.scan(lambda state, batch: update(model, state, batch, rate), state, batches)


def update(
    model: Model, state: LearnerState, batch: SequenceBatch, rate: Array
) -> tuple[LearnerState, dict[str, Array]]:
    """Takes one gradient step, unless the batch is empty or a value would not be finite.

    `batch.obs` is a list of leaves. The report has scalar metrics, and `[B, T]` absolute errors.
    """
    config = model.config
    normaliser = _observe(model, state, batch)
    (value, report), grads = _gradient(
        state.params, model, Weights(state.target, normaliser), batch
    )

    step, optimiser = _optimiser(config).update(grads, state.optimiser, state.params)
    updates = state.updates + 1
    paid_share = _paid_share(batch, normaliser)
    step += _decay(config, updates, rate, paid_share) * model.params.in_matrices() * state.params
    params = state.params - rate * _pace(config, updates, paid_share) * step
    tau = jnp.where(updates % config.target_every == 0, config.target_tau, 0)
    moved = optax.incremental_update(params, state.target, tau)
    new = LearnerState(params, moved, normaliser, optimiser, updates)

    report |= {"loss": value, "grad_norm": jnp.linalg.norm(grads)}
    sizes = [value, report["grad_norm"], params @ params, *(part.sum() for part in normaliser)]
    report["finite"] = finite = jnp.isfinite(jnp.stack(sizes)).all()
    sound = finite & batch.mask.any()
    if model.backend.parallel:  # a conditional would make the host wait for the device
        return jax.tree.map(lambda a, b: jnp.where(sound, a, b), new, state), report
    return jax.lax.cond(sound, lambda: new, lambda: state), report


def loss(
    params: Array, model: Model, target: Weights, batch: SequenceBatch
) -> tuple[Array, dict[str, Array]]:
    """Returns the mean Huber loss over the steps under `batch.mask`."""
    config, unit = model.config, target.normaliser.value_unit
    parts = _unroll(model, Weights(params, target.normaliser), batch)
    target_q = _unroll(model, target, batch).sum(axis=2)
    action, reward, terminated, mask, weight = (
        field[:, config.burn_in :]
        for field in (batch.action, batch.reward, batch.terminated, batch.mask, batch.weight)
    )
    reward = jnp.where(mask, reward / unit, 0)

    chooser = jax.lax.stop_gradient(parts.sum(axis=2)) if config.double_q else target_q
    if "action_mask" in batch.extras:
        chooser = jnp.where(batch.extras["action_mask"][:, config.burn_in :], chooser, -jnp.inf)
    best = chooser[:, 1:].argmax(axis=-1)
    next_value = _at(target_q[:, 1:], best)
    as_planned = targets.following(action) == best
    if config.trace == "adaptive" and config.reward_head:
        # Exploring that was paid what the greedy action would have been counts as greedy.
        planned = jax.lax.stop_gradient(_at(parts[:, 1:, 0], best))
        change = jnp.abs(targets.following(reward) - planned) * unit / target.normaliser.reward_unit
        as_planned = jnp.where(as_planned, 1, jnp.exp(-_SHARPNESS * change))
    returns = _returns(model, reward, terminated, mask, next_value, as_planned)

    wanted = jnp.stack([reward, returns - reward], -1) if config.reward_head else returns[..., None]
    taken = _at(parts[:, :-1], action[..., None])
    errors = jnp.where(mask[..., None], wanted - taken, 0)
    share = mask / _count(mask)
    value = (optax.huber_loss(errors).sum(axis=-1) * weight * share).sum()
    q = taken.sum(axis=-1)
    q = unit * (share * (targets.unrescale(q) if config.value_rescaling else q)).sum()
    errors = jnp.pad(jnp.abs(errors.sum(axis=-1)), ((0, 0), (config.burn_in, 0)))
    return value, {"q": q, "errors": errors}


def _gradient(params: Array, model: Model, target: Weights, batch: SequenceBatch) -> Any:
    """Returns `loss` and its gradient. A CPU takes a large batch in pieces that fit its cache."""
    whole = jax.value_and_grad(loss, has_aux=True)
    rows, steps = batch.mask.shape
    each = max(n for n in range(1, rows + 1) if rows % n == 0 and (n <= 2 or n * steps <= _CACHED))
    if each == rows or model.backend.parallel or model.backend.mesh:
        return whole(params, model, target, batch)

    def add(sums: Any, piece: SequenceBatch) -> tuple[Any, Array]:
        (value, report), grads = whole(params, model, target, piece)
        share = piece.mask.sum(dtype=jnp.float32) / _count(batch.mask)
        sums = tuple(old + share * new for old, new in zip(sums, (value, report["q"], grads)))
        return sums, report["errors"]

    pieces = jax.tree.map(lambda x: x.reshape(rows // each, each, *x.shape[1:]), batch)
    (value, q, grads), errors = jax.lax.scan(
        add, (*np.zeros(2, "f"), jnp.zeros_like(params)), pieces
    )
    return (value, {"q": q, "errors": errors.reshape(rows, steps)}), grads


def _returns(
    model: Model,
    reward: Array,
    terminated: Array,
    mask: Array,
    next_value: Array,
    as_planned: Array,
) -> Array:
    """Returns each step's target. A truncated episode, or a row's end, bootstraps."""
    config = model.config
    discount = np.float32(config.gamma) * (mask & ~terminated)
    continues = targets.following(mask)  # a seam is masked, so this never spans two episodes
    if config.value_rescaling:
        next_value = targets.unrescale(next_value)
    if config.n_step:
        returns = targets.n_step_returns(reward, discount, next_value, continues, config.n_step)
    else:
        least = _LEAST_KEPT[config.trace]
        trace = np.float32(config.trace_lambda) * continues * (least + (1 - least) * as_planned)
        returns = targets.lambda_returns(
            reward, discount, next_value, trace, model.backend.parallel
        )
    return targets.rescale(returns) if config.value_rescaling else returns


def _unroll(model: Model, weights: Weights, batch: SequenceBatch) -> Array:
    """Returns the parts of Q at every observation after the burn-in, which gets no gradient."""
    percept = Percept(
        batch.obs,
        jnp.concatenate([batch.prev_action[:, None], batch.action], axis=1),
        jnp.concatenate([batch.prev_reward[:, None], batch.reward], axis=1),
        batch.is_first,
    )
    carry = batch.carry if batch.carry.size else np.zeros((len(batch.mask), model.carry.size), "f")
    if burn_in := model.config.burn_in:
        early = jax.tree.map(lambda x: x[:, :burn_in], percept)
        carry, _ = model.unroll(jax.lax.stop_gradient(weights), carry, early)
        percept = jax.tree.map(lambda x: x[:, burn_in:], percept)
    return model.unroll(weights, carry, percept)[1]


def _observe(model: Model, state: LearnerState, batch: SequenceBatch) -> Normaliser:
    mask = batch.mask
    reward = jnp.where(mask, batch.reward, 0)
    whole = mask.astype(jnp.float32)
    discount = model.config.gamma * whole
    returns = targets.lambda_returns(reward, discount, 0 * reward, whole, model.backend.parallel)
    obs = [leaf[:, :-1] for leaf in batch.obs]
    return state.normaliser.updated(state.updates, model.leaves, obs, reward, returns, mask)


def _pace(config: RecurrentConfig, updates: Array, paid_share: Array) -> Array:
    """Returns the share of the scheduled rate to use.

    Adam's steps are as long for noise as for signal, and a batch with few rewards is mostly noise.
    """
    density = jnp.clip(paid_share / _DENSE, config.learning_rate_sparse, 1)
    return jnp.minimum(updates / _RAMP_UPDATES, 1) * density


def _decay(config: RecurrentConfig, updates: Array, rate: Array, paid_share: Array) -> Array:
    """Returns the weight decay.

    It falls with the rate, or the weights would shrink as that did. It falls with the share of
    steps that are paid too, or it would wear away more than their gradient restores.
    """
    ramp, density = jnp.minimum(updates / _DECAY_UPDATES, 1), jnp.minimum(paid_share, 1) ** 2
    return config.weight_decay * ramp * density * rate / config.learning_rate


def _paid_share(batch: SequenceBatch, normaliser: Normaliser) -> Array:
    """Returns the share of steps that are paid. Small rewards count for less.

    They are judged against the run's rewards, since a batch may well lack the rare large one.
    """
    size = jnp.where(batch.mask, jnp.abs(batch.reward) / normaliser.reward_unit, 0)
    return (size.sum() / _count(batch.mask)) ** 2


def _count(mask: Array) -> Array:
    return jnp.maximum(mask.sum(dtype=jnp.float32), 1)


def _at(values: Array, index: Array) -> Array:
    """Picks along the last axis. Unlike a gather, this needs no scatter in the gradient."""
    return (values * jax.nn.one_hot(index, values.shape[-1], dtype=values.dtype)).sum(axis=-1)


def _optimiser(config: RecurrentConfig) -> optax.GradientTransformation:
    return optax.chain(optax.clip_by_global_norm(config.max_grad_norm), optax.scale_by_adam())

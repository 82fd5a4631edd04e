"""Q-learning with a head for each discount, and a second network that has no memory."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from episodic_rl.algorithms.descent import State, after_burn_in, inputs_of
from episodic_rl.algorithms.dqn import Head, QLearning
from episodic_rl.algorithms.protocol import Report, Round
from episodic_rl.arrays import Tree
from episodic_rl.buffers import SequenceBatch
from episodic_rl.kernels import Backend
from episodic_rl.networks.arms import Arm
from episodic_rl.networks.model import Model, Weights, blinded
from episodic_rl.networks.q_network import unrescale

_LEAST_SHARE = 0.05  # added to each head's weight in the loss, and to each view's share of rows
_GOLDEN = 0.618034  # its multiples fall evenly over [0, 1)
_LONGEST_SHARE = 0.2  # of the loss, kept for the heads that can learn from a late reward
_FAR, _FAR_REACH = 0.99, 4  # a head with a longer discount has a trace so many times as long
_REACTIVE_RATE = 0.5  # of the learning rate, since it takes more and smaller steps
_BEHIND, _FEWEST = 0.02, 0.25  # the reactive share that cuts its updates, and to how few


class AdaptiveQLearning(QLearning):
    """Trains every arm of the bandit, and most of all those that are likely to be the best."""

    def __init__(self, model: Model, masked: bool = False, inherits: bool = False) -> None:
        super().__init__(model, masked, inherits)
        self.reactive = model.reactive and _Reactive(model.reactive, False, inherits)
        self.layouts += self.reactive.layouts if self.reactive else []

    def using(self, backend: Backend, offline: bool = False) -> Self:
        other = super().using(backend, offline)
        other.reactive = self.reactive and self.reactive.using(backend, offline)
        return other

    def init(self, weights: Weights, seed: int) -> State:
        state = super().init(weights, seed)
        if self.reactive and weights.reactive:
            return state._replace(reactive=self.reactive.init(weights.reactive, seed))
        return state

    def weights(self, state: State, best: bool = False) -> Weights:
        weights = super().weights(state, best)
        if not (self.reactive and state.reactive):
            return weights
        return weights._replace(reactive=self.reactive.weights(state.reactive, best))

    def learn(self, state: State, round: Round) -> tuple[State, Report]:
        new, report = super().learn(state._replace(shares=round.shares, reactive=None), round)
        if state.reactive and round.shares is not None:
            second, finite = self._learn_reactive(state.reactive, round, round.shares[-1])
            new, report["finite"] = new._replace(reactive=second), report["finite"] & finite
        return new, report

    def loss(
        self, params: Array, state: State, batch: SequenceBatch
    ) -> tuple[Array, tuple[Report, Tree]]:
        inputs, scales, discounts = inputs_of(batch), state.normaliser, self.model.network.discounts
        assert state.shares is not None
        if any(arm.blind and arm.memory for arm in self.model.arms):
            share = self._shares_by(state.shares, lambda arm: arm.blind, [False, True])[1]
            rows = jnp.arange(len(batch.mask)) / len(batch.mask)
            inputs = blinded(inputs, (state.updates % 1_000 * _GOLDEN + rows) % 1 < share)
        online, extra, (report, collections) = self.unroll(params, state, batch, inputs)
        target = self.unroll_target(state, batch, inputs)
        reward = jax.lax.stop_gradient(online.parts[:, :, 0])  # the head whose discount is 0
        reward = unrescale(reward) if self.config.value_rescaling else reward
        heads = Head(
            gamma=jnp.float32(discounts),
            value_unit=scales.value_unit,
            reward_unit=scales.reward_unit,
            lowest_return=scales.lowest_return,
            highest_return=scales.highest_return,
            reward=reward * scales.value_unit[0],
            reach=np.array([_FAR_REACH if gamma > _FAR else 1 for gamma in discounts], "f"),
        )
        axes: Tree = (0, 0, None, 0, 0, None, 0)
        each = jax.vmap(self.head_loss, (Head(*axes), 2, 2, None))(
            heads,
            online.parts[:, :, :, None],
            target.parts,
            after_burn_in(batch, self.config.burn_in),
        )
        weights = self._shares_by(state.shares, lambda arm: arm.gamma, discounts)
        long = np.arange(len(discounts), dtype="f") >= min(2, len(discounts) - 1)
        weights = (1 - _LONGEST_SHARE) * weights + np.float32(_LONGEST_SHARE * long / long.sum())
        loss = jax.tree.map(lambda x: jnp.tensordot(weights, x, 1), each)
        return loss.value + extra, (report | loss.report(), collections)

    def _learn_reactive(self, state: State, round: Round, share: Array) -> tuple[State, Array]:
        """While that network is far behind it gets only some of its updates, to save time."""
        algorithm: Tree = self.reactive
        windows: Tree = round.windows
        drawn = len(windows.mask)
        wanted = jnp.ceil(drawn * jnp.clip(share / _BEHIND, _FEWEST, 1)).astype(jnp.int32)

        def step(index: Array, so_far: tuple[State, Array]) -> tuple[State, Array]:
            batch = jax.tree.map(lambda x: x[index], windows)
            mask = batch.mask & (index < wanted)
            if algorithm.model.architecture["changes"]:  # a window's first change is not known
                mask &= (np.arange(mask.shape[1]) > 0)[None] | batch.is_first[:, :1]
            batch = batch._replace(mask=mask)
            new, report = algorithm.update(so_far[0], batch, _REACTIVE_RATE * round.rate)
            return new, so_far[1] & report["finite"]

        # An accelerator would have to tell the host how often to loop.
        trips = drawn if self.model.backend.parallel else wanted
        return jax.lax.fori_loop(0, trips, step, (state, jnp.array(True)))

    def _shares_by(self, shares: Array, trait: Callable[[Arm], object], values: list) -> Array:
        """Returns a weight for each value of a trait of the arms that have memory."""
        arms = self.model.arms
        member = np.array(
            [[arm.memory and trait(arm) == value for arm in arms] for value in values], "f"
        )
        weights = jnp.sum(member * shares[None], axis=1) + _LEAST_SHARE
        return weights / weights.sum()


class _Reactive(QLearning):
    prediction_weight = 0.0  # it has no memory to train
    consistent = True

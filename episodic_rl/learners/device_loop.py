"""Acting, stepping, replay and learning for one seed, as pure functions."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from episodic_rl.adaptive import bandit
from episodic_rl.adaptive.behaviour import Behaviour
from episodic_rl.adaptive.exploration import Chance, Exploration
from episodic_rl.algorithms.protocol import Algorithm, Round, metrics_of
from episodic_rl.arrays import Tree
from episodic_rl.config import schedules
from episodic_rl.jax_envs.vector import Timestep, VectorJaxEnv
from episodic_rl.learners.device_replay import DeviceReplay, ReplayState, Slots
from episodic_rl.learners.sizing import Draw
from episodic_rl.networks.arms import first_shares
from episodic_rl.networks.model import Model, Weights
from episodic_rl.policies.q_function import StepInputs, pick


class Acting(NamedTuple):
    """The open episodes, the network's memory of them, replay, and what the envs follow."""

    now: Timestep
    carry: Array
    replay: ReplayState
    behaviour: Behaviour | None


class LoopState(NamedTuple):
    """All that a round changes, and the seed's key."""

    learner: Tree
    acting: Acting
    key: Array


@dataclasses.dataclass(frozen=True)
class DeviceLoop:
    """The fixed parts of a run. A round is `vector_steps` of acting and then one `learn`."""

    envs: VectorJaxEnv
    algorithm: Algorithm
    replay: DeviceReplay
    draw: Draw
    vector_steps: int

    @property
    def model(self) -> Model:
        """The network that acts."""
        return self.algorithm.model

    @property
    def round_steps(self) -> int:
        """The env steps of one round."""
        return self.vector_steps * self.envs.count

    def start(self, state: Tree, key: Array) -> LoopState:
        """Returns the state before the first round."""
        key, reset_key = jax.random.split(jax.random.wrap_key_data(key, impl="threefry2x32"))
        now, everyone = self.envs.reset(reset_key), jnp.ones(self.envs.count, bool)
        carry = jnp.zeros((self.envs.count, self.model.carry.size), jnp.float32)
        first = self._slots(now)
        replay = self.replay.append(self.replay.empty(first), first, carry, everyone)
        model, behaviour = self.model, None
        if model.arms:
            shares = first_shares(model.arms)
            behaviour = Behaviour.first(shares, self.envs.count, model.spec.leaves, model.actions)
        return LoopState(state, Acting(now, carry, replay._replace(open=everyone), behaviour), key)

    def round(self, loop: LoopState, index: Array) -> tuple[LoopState, dict[str, Array]]:
        """Runs the round with this number. The report has sums, and the counts to divide by."""
        config, count, state = self.model.config, self.envs.count, loop.learner
        keys = jax.random.split(jax.random.fold_in(loop.key, index), self.vector_steps + 1)
        done = index.astype(jnp.float32) * self.round_steps
        steps = done + jnp.arange(self.vector_steps, dtype=jnp.float32) * count
        times = index * self.vector_steps + jnp.arange(self.vector_steps)
        act = functools.partial(self._act, self.algorithm.weights(state), loop.key)
        acting, ended = jax.lax.scan(act, loop.acting, (keys[1:], steps, times))

        replay, batches, windows = self.replay.draw(acting.replay, keys[0], self.draw)
        # Until the warm-up is over the batches are wholly masked, and so are skipped.
        done, shares = done + self.round_steps, None
        batches = batches._replace(mask=batches.mask & (done >= config.warmup_steps))
        windows = windows and windows._replace(mask=windows.mask & (done >= config.warmup_steps))
        if behaviour := acting.behaviour:
            shares = jnp.asarray(
                bandit.refit(self.model.arms, behaviour.shares, behaviour.trials, done, jnp)
            )
            acting = acting._replace(behaviour=behaviour._replace(shares=shares))
        rate = schedules.learning_rate(config, done, jnp)
        state, report = self.algorithm.learn(state, Round(batches, windows, rate, shares))
        learned = batches.mask.any(axis=(1, 2))
        if shares is not None:
            report |= bandit.logged(self.model.config, self.model.arms, shares)
        sums = {name: jnp.where(learned, x, 0).sum() for name, x in metrics_of(report).items()}
        sums["updates"] = state.updates - loop.learner.updates
        sums["diverged"] = (~report["finite"]).sum()
        after = LoopState(state, acting._replace(replay=replay), loop.key)
        return after, sums | jax.tree.map(jnp.sum, ended)

    def _act(
        self, weights: Weights, seed: Array, acting: Acting, when: tuple[Array, Array, Array]
    ) -> tuple[Acting, dict[str, Array]]:
        (now, carry, replay, behaviour), (key, steps, time), count = acting, when, self.envs.count
        coin_key, noise_key, step_key, reset_key = jax.random.split(key, 4)
        config, arm = self.model.config, behaviour and behaviour.arm
        inputs = StepInputs(now.obs, now.action, now.reward, now.length == 0, arm)
        carry, q = self.model.act(weights, carry, inputs)
        actions: Tree = self.model.actions

        def normal(octave: int, index: Array) -> Array:
            key = jax.random.fold_in(jax.random.fold_in(seed, ~np.uint32(octave)), index)
            return jax.random.normal(key, (count, actions.size))

        def explore(values: Array) -> Array:
            nonlocal behaviour
            coins = jax.random.uniform(coin_key, (count,))
            chance = Chance(coins, jax.random.uniform(noise_key, q.shape), normal, time)
            exploration = Exploration(config, self.model.spec, actions, config.exploration)
            behaviour, scores = exploration.scores(behaviour, inputs, values, chance, steps, jnp)
            return scores

        action = pick(actions, q, now.extras.get("action_mask"), explore, jnp)
        now, fresh = self.envs.step(step_key, now, action), self.envs.reset(reset_key)
        replay = self.replay.append(replay, self._slots(now), carry, jnp.ones(count, bool))
        replay = self.replay.append(replay, self._slots(fresh), carry, now.ended)
        ended = {"episodes": now.ended, "return": now.total, "length": now.length}
        if behaviour:
            behaviour, over = behaviour.observe(
                inputs, now.reward, jnp.ones(count, bool), now.terminated, now.ended, jnp
            )
            uniform = jax.random.uniform(jax.random.fold_in(coin_key, 1), (2, count))
            behaviour = behaviour.next_trials(over, steps + count, uniform, jnp)
        acting = Acting(
            self.envs.restart(now, fresh._replace(action=action)), carry, replay, behaviour
        )
        return acting, {name: now.ended * value for name, value in ended.items()}

    def _slots(self, now: Timestep) -> Slots:
        terminated = now.ended if self.model.config.truncation_is_terminal else now.terminated
        return Slots(now.obs, now.extras, now.action, now.reward, terminated, now.length + 1)

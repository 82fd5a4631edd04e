"""Acting, stepping, replay and learning for one seed, as pure functions."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from episodic_rl.algorithms.protocol import Algorithm, by_update, learn, metrics_of
from episodic_rl.arrays import Tree
from episodic_rl.jax_envs.vector import Timestep, VectorJaxEnv
from episodic_rl.learning.device_replay import DeviceReplay, ReplayState, Slots
from episodic_rl.networks.model import Model, Weights
from episodic_rl.policies import exploration
from episodic_rl.policies.actor import StepInputs, pick
from episodic_rl.runs import schedules


class Acting(NamedTuple):
    """The open episodes, the network's memory of them, and replay."""

    now: Timestep
    carry: Array
    replay: ReplayState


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
    updates: int
    vector_steps: int
    span: int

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
        return LoopState(state, Acting(now, carry, replay._replace(open=everyone)), key)

    def round(self, loop: LoopState, index: Array) -> tuple[LoopState, dict[str, Array]]:
        """Runs the round with this number. The report has sums, and the counts to divide by."""
        config, count, state = self.model.config, self.envs.count, loop.learner
        keys = jax.random.split(jax.random.fold_in(loop.key, index), self.vector_steps + 1)
        done = index.astype(jnp.float32) * self.round_steps
        steps = done + jnp.arange(self.vector_steps, dtype=jnp.float32) * count
        act = functools.partial(self._act, self.algorithm.weights(state))
        acting, ended = jax.lax.scan(act, loop.acting, (keys[1:], steps))

        replay, batch = self.replay.sample(acting.replay, keys[0])
        # Until the warm-up is over the batch is wholly masked, and `update` skips it.
        batch = batch._replace(mask=batch.mask & (done + self.round_steps >= config.warmup_steps))
        rate = schedules.learning_rate(config, done + self.round_steps, self.span, jnp)
        state, report = learn(self.algorithm, state, by_update(batch, self.updates), rate)
        learned = batch.mask.reshape(self.updates, -1).any(axis=1)
        sums = {name: jnp.where(learned, x, 0).sum() for name, x in metrics_of(report).items()}
        sums["updates"] = state.updates - loop.learner.updates
        sums["diverged"] = (~report["finite"]).sum()
        after = LoopState(state, acting._replace(replay=replay), loop.key)
        return after, sums | jax.tree.map(jnp.sum, ended)

    def _act(
        self, weights: Weights, acting: Acting, when: tuple[Array, Array]
    ) -> tuple[Acting, dict[str, Array]]:
        (now, carry, replay), (key, steps), count = acting, when, self.envs.count
        keys = jax.random.split(key, 4)
        explore_key, step_key, reset_key = keys[:2], keys[2], keys[3]
        inputs = StepInputs(now.obs, now.action, now.reward, now.length == 0)
        carry, q = self.model.act(weights, carry, inputs)
        action = pick(
            q,
            now.extras.get("action_mask"),
            functools.partial(self._explore, explore_key, steps),
            jnp,
        )
        now, fresh = self.envs.step(step_key, now, action), self.envs.reset(reset_key)
        replay = self.replay.append(replay, self._slots(now), carry, jnp.ones(count, bool))
        replay = self.replay.append(replay, self._slots(fresh), carry, now.ended)
        ended = {"episodes": now.ended, "return": now.total, "length": now.length}
        acting = Acting(self.envs.restart(now, fresh), carry, replay)
        return acting, {name: now.ended * value for name, value in ended.items()}

    def _explore(self, keys: Array, steps: Array, values: Array) -> Array:
        config, noise = self.model.config, jax.random.uniform(keys[1], values.shape)
        if config.exploration:
            return exploration.by_rule(values, noise, config.exploration, steps, jnp)
        epsilon = schedules.epsilon(config, steps, self.span, len(values), jnp)
        random = jax.random.uniform(keys[0], (len(values),)) < epsilon
        return exploration.epsilon_greedy(values, noise, random, jnp)

    def _slots(self, now: Timestep) -> Slots:
        terminated = now.ended if self.model.config.truncation_is_terminal else now.terminated
        return Slots(now.obs, now.extras, now.action, now.reward, terminated, now.length + 1)

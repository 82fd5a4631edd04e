"""The recurrent Q-network: encoder, memory cores, and a dueling head."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from episodic_rl.config import RecurrentConfig
from episodic_rl.kernels import Backend
from episodic_rl.networks import action_memory, codes, cores
from episodic_rl.networks.encoder import Features
from episodic_rl.networks.layers import Block, Dense
from episodic_rl.spaces import Leaf

_MOST_ACTION_CELLS = 256
_START_GAIN = np.float32(2)  # lets even a linear core treat the first observation as special


class QNetwork(nn.Module):
    """Maps sequences to values. Acting is the same call with `T = 1`.

    Attributes:
        config: The settings.
        leaves: The leaves of the observation space.
        actions: How many actions there are.
        horizon: The length of an episode, roughly. It sets the cores' first time constants.
        backend: The form of the kernels.
    """

    config: RecurrentConfig
    leaves: tuple[Leaf, ...]
    actions: int
    horizon: int
    backend: Backend

    @nn.nowrap
    def initial_carry(self, batch_size: int) -> dict[str, Any]:
        """Returns blank memory, by submodule."""
        layers = cores.build(self.config, self.horizon, self.backend)
        carry = {name: c.initial_carry(batch_size) for layer in layers for name, c in layer.items()}
        config = self.config
        wanted = config.action_memory and config.use_previous_action and config.core != "none"
        if wanted and self.actions <= _MOST_ACTION_CELLS:
            carry["action_memory"] = jnp.zeros((batch_size, action_memory.TRACES, self.actions))
        return carry

    @nn.compact
    def __call__(
        self,
        carry: dict[str, Any],
        obs: list[Array],
        prev_action: Array,
        prev_reward: Array,
        is_first: Array,
    ) -> tuple[dict[str, Any], Array]:
        """Returns the next carry and `[B, T, parts, actions]`, whose parts add up to Q.

        With `reward_head` the parts are the immediate reward and all that follows it.
        """
        config, carry = self.config, dict(carry)
        action = nn.one_hot(jnp.where(is_first, -1, prev_action), self.actions, dtype=jnp.float32)
        inputs = [
            Features(self.leaves, self.backend, name="features")(obs),
            _START_GAIN * is_first[..., None],
        ]
        if config.use_previous_action:
            inputs.append(action)
        if config.use_previous_reward:
            inputs.append(jnp.where(is_first, 0, prev_reward)[..., None])
        x = Block(config.hidden_size, name="encoder")(jnp.concatenate(inputs, axis=-1))

        recalled = []
        if "action_memory" in carry:
            memory = action_memory.Traces(self.horizon, self.backend, name="action_traces")
            cells = self._cells(obs)
            touched = [(cell * action[:, :, None]).sum(axis=-1) for cell in cells]
            outcome = jnp.concatenate([x, *touched], axis=-1)
            traces = memory(carry["action_memory"], outcome, action, is_first)
            carry["action_memory"] = traces[:, -1]
            recalled = [traces.reshape(*is_first.shape, -1), *touched]
        for level, layer in enumerate(cores.build(config, self.horizon, self.backend)):
            outputs = [x, *recalled]
            for name, core in layer.items():
                carry[name], output = core.copy(parent=self, name=name)(carry[name], x, is_first)
                outputs.append(output)
            x = Block(config.hidden_size, True, name=f"mix_{level}")(jnp.concatenate(outputs, -1))
        x = Block(config.hidden_size, name="head")(x)

        parts = 1 + config.reward_head
        out = Dense(parts * (1 + self.actions), gain=0, name="output")(x)
        value, advantage = jnp.split(out.reshape(*is_first.shape, parts, -1), [1], axis=-1)
        if recalled:
            known = jnp.concatenate([traces, *cells], axis=2)
            advantage += action_memory.Scores(parts, name="action_scores")(known, x)
        return carry, value + advantage - advantage.mean(axis=-1, keepdims=True)

    @nn.nowrap
    def _cells(self, obs: list[Array]) -> list[Array]:
        """Returns `[B, T, codes, actions]` for each board that has one cell for each action."""
        return [
            codes.by_cell(leaf, x)
            for leaf, x in zip(self.leaves, obs)
            if codes.has_cells(leaf, self.actions)
        ]

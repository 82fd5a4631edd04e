"""The network as pure functions of flat weights and flat carries."""

import copy
import dataclasses
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from episodic_rl.actions import Actions, Continuous, actions_of
from episodic_rl.arrays import AnyArray, Saved, Tree
from episodic_rl.config import MemoryConfig, RecurrentConfig, SACConfig
from episodic_rl.kernels import Backend
from episodic_rl.networks.actor_critic import ActorCritic
from episodic_rl.networks.architecture import Architecture, resolve
from episodic_rl.networks.arms import Arm, first_shares
from episodic_rl.networks.encoders.normaliser import Normaliser
from episodic_rl.networks.flat import Flat
from episodic_rl.networks.layers import initialise
from episodic_rl.networks.q_network import QNetwork
from episodic_rl.networks.trunk import Outputs, Trunk
from episodic_rl.policies.q_function import StepInputs
from episodic_rl.spaces import Spec

_REACTIVE: Saved = {
    "adapt": False,
    "core": "none",
    "use_previous_action": False,
    "use_previous_reward": False,
    "burn_in": 0,
    "trace": "peng",  # its windows are short, so an uncut trace brings little bias
    "weight_decay": 0.0,
}


class Weights(NamedTuple):
    """All that a policy consists of.

    Attributes:
        params: One vector.
        normaliser: The scales of the inputs and of Q.
        collections: Any other variables of a user's module, such as batch statistics.
        shares: Each arm's chance of being the best, in an adaptive agent.
        reactive: The weights of its network without a core.
    """

    params: AnyArray
    normaliser: Normaliser
    collections: dict[str, Tree]
    shares: AnyArray | None = None
    reactive: "Weights | None" = None


class Model:
    """A `QNetwork` or an `ActorCritic`, for given spaces.

    Args:
        config: The settings.
        observation_space: What the network sees.
        actions: What it values, or the space of that.
        sizes: A recorded architecture, or else the horizon to resolve a new one for.
        seed: Draws `initial`. Without one, that has only shapes, for weights that will be loaded.

    Attributes:
        params: The layout of the parameter vector.
        arms: The ways of acting of an adaptive agent.
        reactive: Its second network, which sees only the observation and how that has changed.
        carry: The layout of one env's carry.
        backend: The form of the kernels: a CPU's, unless `using` has changed it.
    """

    def __init__(
        self,
        config: MemoryConfig,
        observation_space: spaces.Space,
        actions: Actions | spaces.Space,
        sizes: Architecture | int,
        seed: int | None = 0,
    ) -> None:
        self.config, self.backend = config, Backend()
        if isinstance(actions, spaces.Space):
            factored = None if isinstance(sizes, int) else sizes["factored"]
            actions = actions_of(actions, factored, isinstance(config, SACConfig))
        self.spec, self.actions = Spec(observation_space), actions
        if isinstance(sizes, int):
            sizes = resolve(config, self.spec.leaves, self.actions, sizes)
        self.architecture = sizes
        kind: type[Trunk] = ActorCritic if isinstance(actions, Continuous) else QNetwork
        self.network = kind(config, sizes, self.spec, self.actions, self.backend)
        carry = jax.eval_shape(lambda: self.network.initial_carry(1))
        self.carry = Flat(jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), carry))
        if seed is None:
            variables = jax.eval_shape(lambda: self._init(jax.random.key(0)))
        else:
            variables = initialise(self._init, seed)
        self.params = Flat(variables["params"])
        self.arms = [Arm(*arm) for arm in sizes["arms"]]
        self.reactive: Model | None = None
        if self.arms and not self.arms[-1].memory:
            bare: Architecture = {
                **sizes,
                "cores": [],
                "action_history": None,
                "arms": [],
                "changes": sizes["changes"] and sizes["version"] > 1,
                "count_gain": 1,  # where a thing is matters most to a reflex
            }
            assert isinstance(config, RecurrentConfig)
            plain = dataclasses.replace(
                config,
                gamma=self.arms[-1].gamma,
                target_tau=min(1, 2 * config.target_tau),
                reward_head=config.reward_head and sizes["version"] == 1,
                **_REACTIVE,
            )
            self.reactive = Model(
                plain, observation_space, actions, bare, None if seed is None else seed + 1
            )
        second = self.reactive.initial if self.reactive else None
        self.initial: Weights = self._weights(variables, second)

    def using(self, backend: Backend) -> Self:
        """Returns the same model with another form of its kernels."""
        other = copy.copy(self)
        other.backend, other.network = backend, self.network.clone(backend=backend)
        other.reactive = self.reactive and self.reactive.using(backend)
        return other

    def initialise(self, seed: int) -> Weights:
        """Returns fresh weights, on the host."""
        reactive = self.reactive.initialise(seed + 1) if self.reactive else None
        return self._weights(initialise(self._init, seed), reactive)

    def unroll(
        self, weights: Weights, carry: AnyArray, inputs: StepInputs
    ) -> tuple[Array, Outputs]:
        """Maps a `[B, size]` carry and `[B, T, ...]` inputs to the next carry and the outputs."""
        (tree, outputs), _ = self._apply(weights, carry, inputs, None)
        return self.carry.join(tree, carry.shape[:1]), outputs

    def train(
        self, weights: Weights, carry: AnyArray, inputs: StepInputs, key: Array | None
    ) -> tuple[Outputs, dict[str, Tree]]:
        """Unrolls with dropout, if there is a key for it, and returns the new collections too."""
        (_, outputs), collections = self._apply(weights, carry, inputs, key)
        return outputs, weights.collections | collections

    def act(self, weights: Weights, carry: Array, inputs: StepInputs) -> tuple[Array, Array]:
        """Takes one step of `[B, ...]` inputs. Returns the carry, and Q in the env's units."""
        step = jax.tree.map(lambda x: x[:, None], inputs._replace(arm=None))
        if weights.shares is None:
            carry, outputs = self.unroll(weights, carry, step)
            return carry, self.network.in_env_units(
                outputs.parts[:, 0].sum(axis=1), weights.normaliser
            )
        arm = jnp.argmax(weights.shares)[None]
        arm = arm if inputs.arm is None else jnp.where(inputs.arm < 0, arm, inputs.arm)
        discounts = self.network.discounts
        heads = [discounts.index(x.gamma) if x.memory else len(discounts) for x in self.arms]
        blind = jnp.array([each.blind and each.memory for each in self.arms])[arm]
        after, outputs = self.unroll(weights, carry, blinded(step, blind))
        q = self.network.in_env_units(outputs.parts[:, 0].swapaxes(1, 2), weights.normaliser)
        if self.reactive and weights.reactive:
            whole, layout = self.carry.split(carry), self.reactive.carry
            last = layout.join({name: whole[name] for name in layout.shapes}, carry.shape[:1])
            plain = self.reactive.act(weights.reactive, last, inputs)[1]
            q = jnp.concatenate([q, plain[..., None]], axis=-1)
        return after, jnp.take_along_axis(q, jnp.array(heads)[arm][:, None, None], -1)[..., 0]

    def blank(self, steps: int) -> StepInputs:
        """Returns one row of zeros."""
        obs = [jnp.asarray(x) for x in self.spec.zeros(1, steps)]
        action = jnp.asarray(self.actions.blank(1, steps))
        return StepInputs(obs, action, *(jnp.zeros((1, steps), kind) for kind in ("f", bool)))

    @property
    def layouts(self) -> list[Flat]:
        """Those of the parameter vectors in `Weights`."""
        return [self.params, *(self.reactive.layouts if self.reactive else ())]

    def _apply(
        self, weights: Weights, carry: AnyArray, inputs: StepInputs, key: Array | None
    ) -> Tree:
        train = key is not None
        return self.network.apply(
            {"params": self.params.split(weights.params), **weights.collections},
            *(self.carry.split(carry), inputs, weights.normaliser, train),
            rngs=None if key is None else {"dropout": key},
            mutable=list(weights.collections) if train else [],
        )

    def _init(self, key: Array) -> dict[str, Tree]:
        carry = self.carry.split(jnp.zeros((1, self.carry.size)))
        return dict(self.network.init(key, carry, self.blank(1), self.network.neutral(), False))

    def _weights(self, variables: dict[str, Tree], reactive: Weights | None) -> Weights:
        others = {name: tree for name, tree in variables.items() if name != "params"}
        params: Tree = jax.ShapeDtypeStruct((self.params.size,), np.float32)
        if isinstance(jax.tree.leaves(variables)[0], np.ndarray):
            params = self.params.join(variables["params"], xp=np)
        return Weights(
            params,
            self.network.neutral(),
            others,
            first_shares(self.arms) if self.arms else None,
            reactive,
        )


def blinded(inputs: StepInputs, rows: Array) -> StepInputs:
    """Hides the previous action and reward of `[B, T]` inputs, in the rows that are flagged."""
    return inputs._replace(
        prev_action=jnp.where(
            rows.reshape(-1, *[1] * (inputs.prev_action.ndim - 1)), -1, inputs.prev_action
        ),
        prev_reward=jnp.where(rows[:, None], 0, inputs.prev_reward),
    )

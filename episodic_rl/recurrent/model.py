"""The network as pure functions of flat weights and flat carries."""

import copy
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array
from jax.extend import core

from episodic_rl import archive
from episodic_rl.config import RecurrentConfig
from episodic_rl.errors import notify
from episodic_rl.kernels import Backend
from episodic_rl.networks.normaliser import Normaliser
from episodic_rl.networks.parameters import initialise
from episodic_rl.networks.q_network import QNetwork
from episodic_rl.recurrent import sizing
from episodic_rl.recurrent.compiling import jit
from episodic_rl.recurrent.flat import Flat
from episodic_rl.recurrent.placement import Placement, acting_device
from episodic_rl.runs.acting import Percept
from episodic_rl.spaces import Actions, Spec


class Weights(NamedTuple):
    """All that a policy consists of: one vector of parameters, and the normaliser."""

    params: Any
    normaliser: Normaliser


class Model:
    """A `QNetwork` for given spaces.

    Attributes:
        backend: The form of the kernels: a CPU's, unless `using` has changed it.
        params: The layout of the parameter vector.
        carry: The layout of one env's carry.
        initial: The weights that `seed` gives, on the host.
        step: `unroll` for one step, compiled, with inputs and outputs each packed in one array.
    """

    def __init__(
        self,
        config: RecurrentConfig,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        horizon: int,
        seed: int = 0,
    ) -> None:
        self.config, self.horizon = config, horizon
        self.leaves, self.actions = (
            tuple(Spec(observation_space).leaves),
            Actions(action_space).count,
        )
        self.backend = Backend()
        self.network = QNetwork(config, self.leaves, self.actions, horizon, self.backend)
        carry = jax.eval_shape(lambda: self.network.initial_carry(1))
        self.carry = Flat(jax.tree.map(lambda x: np.empty(x.shape[1:], x.dtype), carry))
        small = [np.zeros(leaf.shape, np.float32) for leaf in self.leaves if not leaf.is_image]
        scalars = [np.zeros((), kind) for kind in (np.int32, np.float32, bool)]
        self.packing = Flat([np.zeros(self.carry.size, np.float32), *scalars, *small])
        self.initial = self.initialise(seed)
        self.step = jit(self._packed_step, acting_device())

    def using(self, backend: Backend) -> "Model":
        """Returns the same model with another form of its kernels."""
        other = copy.copy(self)
        other.backend, other.network = backend, self.network.clone(backend=backend)
        return other

    def rows(self, sequence_len: int) -> int:
        """Returns the rows in a batch."""
        if self.backend.parallel:
            return sizing.widened_rows(self.config, sequence_len, self.leaves)
        return sizing.rows(self.config, sequence_len)

    def loops_over_time(self) -> bool:
        """Whether unrolling takes a loop, each of whose steps is some launches on a GPU."""
        obs = [np.zeros((1, 2, *leaf.shape), leaf.dtype) for leaf in self.leaves]
        percept = Percept(obs, *(np.zeros((1, 2), kind) for kind in ("i", "f", bool)))
        carry = np.zeros((1, self.carry.size), np.float32)
        return _has_loop(jax.make_jaxpr(self.unroll)(self.initial, carry, percept).jaxpr)

    def initialise(self, seed: int) -> Weights:
        """Returns fresh weights, on the host."""

        def inputs() -> tuple[Any, ...]:
            obs = [jnp.zeros((1, 1, *leaf.shape)) for leaf in self.leaves]
            scalars = (jnp.zeros((1, 1), kind) for kind in (jnp.int32, jnp.float32, bool))
            return self.network.initial_carry(1), neutral.obs(self.leaves, obs), *scalars

        neutral = Normaliser.neutral(self.leaves)
        tree = initialise(self.network, seed, inputs)
        self.params = Flat(tree)
        return Weights(self.params.join(tree, xp=np), neutral)

    def unroll(self, weights: Weights, carry: Array, percept: Percept) -> tuple[Array, Array]:
        """Maps a `[B, size]` carry and `[B, T, ...]` percepts to a carry and the parts of Q."""
        obs = weights.normaliser.obs(self.leaves, percept.obs)
        reward = weights.normaliser.reward(percept.prev_reward)
        variables = {"params": self.params.split(weights.params)}
        inputs = (self.carry.split(carry), obs, percept.prev_action, reward, percept.is_first)
        tree, parts = cast(tuple[Any, Array], self.network.apply(variables, *inputs))
        return self.carry.join(tree, carry.shape[:1]), parts.astype(jnp.float32)

    def act(self, weights: Weights, carry: Array, percept: Percept) -> tuple[Array, Array]:
        """Unrolls one step of `[B, ...]` percepts, and returns the carry and `[B, actions]` Q."""
        carry, parts = self.unroll(weights, carry, jax.tree.map(lambda x: x[:, None], percept))
        return carry, parts[:, 0].sum(axis=1)

    def _packed_step(self, weights: Weights, packed: Array, *images: Array) -> Array:
        carry, action, reward, is_first, *small = self.packing.split(packed)
        sources = iter(small), iter(images)
        obs = [next(sources[leaf.is_image]) for leaf in self.leaves]
        return jnp.hstack(self.act(weights, carry, Percept(obs, action, reward, is_first)))

    def to_saved(self, weights: Weights) -> dict[str, Any]:
        """Returns host weights with each parameter under its own path."""
        return {
            "params": self.params.split(weights.params, np),
            "normaliser": weights.normaliser._asdict(),
        }

    def from_saved(self, saved: Any) -> Weights:
        """Inverts `to_saved`, checking keys, shapes and dtypes."""
        saved = archive.like(saved, self.to_saved(self.initial), "weights")
        return Weights(self.params.join(saved["params"], xp=np), Normaliser(**saved["normaliser"]))


def placement_for(model: Model) -> Placement:
    """Returns JAX's default devices, unless the user chose none and a CPU would be faster."""
    placement = Placement(model.config.devices)
    free = placement.backend.fused and not jax.default_device.value and jax.process_count() == 1
    small = sizing.suits_a_cpu(model.config, model.leaves)
    if free and small and model.using(placement.backend).loops_over_time():
        notify(
            "this small network loops over time, which is faster on the CPU, so it learns "
            "there; to insist on the GPU, use `with jax.default_device(jax.devices()[0]):`"
        )
        return Placement(1, acting_device(), Backend())
    return placement


def _has_loop(jaxpr: core.Jaxpr) -> bool:
    """Looks through nested calls, but not into kernels, which are the equations with a grid."""
    return any(
        equation.primitive.name in ("scan", "while")
        or any(map(_has_loop, core.jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
        if not {"grid_mapping", "mesh", "meshes"} & equation.params.keys()
    )

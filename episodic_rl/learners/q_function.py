"""Frozen weights that can be asked for actions."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from episodic_rl.arrays import Saved
from episodic_rl.config import CONFIGS, MemoryConfig
from episodic_rl.errors import ArchiveError
from episodic_rl.exporting.recurrent import to_onnx
from episodic_rl.learners import trees
from episodic_rl.learners.compiling import jit
from episodic_rl.learners.placement import acting_device, for_acting
from episodic_rl.learners.programs import cached_trace
from episodic_rl.networks.architecture import architecture_for
from episodic_rl.networks.flat import Flat
from episodic_rl.networks.model import Model, Weights
from episodic_rl.policies.export import Port
from episodic_rl.policies.q_function import Carry, StepInputs
from episodic_rl.spaces import describe, rebuild

_ONLY_FOR_TRAINING = {"optimizer": None, "extra_loss": None, "exploration": None}


class PackedStep:
    """`Model.act`, compiled. Each array costs time to pass, so all but large ones go as one."""

    def __init__(self, model: Model) -> None:
        self.model, kinds = model, model.network.kinds
        # A user's encoder gets its observation exactly, and float32 does not hold every integer.
        exact = "encoder" in model.config.own_parts
        self._apart = [exact or kind == "image" for _, kind in kinds]
        small = [np.zeros(x.shape, "f") for (x, _), apart in zip(kinds, self._apart) if not apart]
        scalars = [model.actions.blank(), *(np.zeros((), kind) for kind in ("f", bool, "i"))]
        self._packing = Flat([np.zeros(model.carry.size, np.float32), *scalars, *small])
        self.compiled = jit(cached_trace(self._traced, model), acting_device())

    def __call__(self, weights: Weights, carry: Carry, inputs: StepInputs) -> np.ndarray:
        """Returns the next carry and the Q-values, side by side."""
        small = [x for x, apart in zip(inputs.obs, self._apart) if not apart]
        large = [x for x, apart in zip(inputs.obs, self._apart) if apart]
        arm = np.full(len(carry[0]), -1) if inputs.arm is None else inputs.arm
        packed = self._packing.join([*carry, *inputs[1:4], arm, *small], carry[0].shape[:1], np)
        # These two transfers are meant. `device_put` and `device_get` cost more than the step.
        with jax.transfer_guard_host_to_device("allow"), jax.transfer_guard_device_to_host("allow"):
            return np.asarray(self.compiled(weights, packed, *large))

    def _traced(self, weights: Weights, packed: Array, *large: Array) -> Array:
        carry, action, reward, is_first, arm, *small = self._packing.split(packed)
        sources = iter(small), iter(large)
        obs = [next(sources[apart]) for apart in self._apart]
        return jnp.hstack(
            self.model.act(weights, carry, StepInputs(obs, action, reward, is_first, arm))
        )


class RecurrentQ:
    """A model with one set of weights. It is a `QFunction`."""

    def __init__(self, step: PackedStep, weights: Weights) -> None:
        self.step, self.model, self.weights = step, step.model, weights
        self.actions, self.needs_reward = self.model.actions, self.model.config.use_previous_reward
        self.missing_values = self.model.config.missing_values
        self._placed = for_acting(weights)

    def initial(self, count: int) -> Carry:
        return [np.zeros((count, self.model.carry.size), np.float32)]

    def __call__(self, carry: Carry, inputs: StepInputs) -> tuple[Carry, np.ndarray]:
        result, size = self.step(self._placed, carry, inputs), self.model.carry.size
        return [result[:, :size]], result[:, size:]

    def state(self) -> Saved:
        return {
            "kind": self.model.config.KIND,
            "config": self.model.config.to_dict(),
            "network": self.model.architecture,
            "weights": trees.by_path(self.weights, self.model.layouts),
        }

    def to_onnx(self, ports: list[Port]) -> Any:
        return to_onnx(self.model, self.weights, ports)

    def __reduce__(self) -> tuple:
        """A compiled step cannot be sent to another process, so that builds its own."""
        parts = {name: getattr(self.model.config, name) for name in ("core", "encoder")}
        policy = self.state() | {
            "spaces": list(map(describe, (self.model.spec.space, self.actions.space)))
        }
        return RecurrentQ.from_state, (policy, parts)

    @classmethod
    def from_state(cls, policy: Saved, parts: Mapping[str, object]) -> "RecurrentQ":
        """Rebuilds what `state` described, with the user's own core and encoder if it had them."""
        config: Any = CONFIGS[policy["kind"]].from_dict(
            policy["config"] | _ONLY_FOR_TRAINING, parts
        )
        model = saved_model(policy, config)
        return cls(PackedStep(model), saved_weights(policy["weights"], model))


def saved_model(policy: Saved, config: MemoryConfig) -> Model:
    """Returns a saved policy's model. It allocates no weights, whatever sizes the file claims."""
    if config.depth > len(policy["weights"]):
        raise ArchiveError("is corrupt: its settings describe a larger network than it holds")
    observation_space, action_space = map(rebuild, policy["spaces"])
    return Model(config, observation_space, action_space, architecture_for(config, policy), None)


def saved_weights(saved: Saved, model: Model) -> Weights:
    """Returns the weights that `RecurrentQ.state` wrote, checking names, shapes and dtypes."""
    return trees.restore(saved, model.initial, "weights", model.layouts)

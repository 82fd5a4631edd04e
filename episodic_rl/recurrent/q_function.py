"""Frozen weights that can be asked for actions."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from episodic_rl.config.agents import USER_CODE, RecurrentConfig
from episodic_rl.errors import ArchiveError
from episodic_rl.recurrent.model import Model, Weights
from episodic_rl.recurrent.placement import acting_device
from episodic_rl.runs.acting import Carry, Percept
from episodic_rl.spaces import rebuild


class RecurrentQ:
    """A model with one set of weights. It is a `QFunction`."""

    def __init__(self, model: Model, weights: Weights) -> None:
        self.model, self.weights = model, weights
        self.needs_reward = model.config.use_previous_reward
        self._images = [leaf.is_image for leaf in model.leaves]
        self._placed = jax.device_put(weights, acting_device())

    def initial(self, count: int) -> Carry:
        return [np.zeros((count, self.model.carry.size), np.float32)]

    def __call__(self, carry: Carry, percept: Percept) -> tuple[Carry, np.ndarray]:
        small = [x for x, image in zip(percept.obs, self._images) if not image]
        images = [x for x, image in zip(percept.obs, self._images) if image]
        packed = self.model.packing.join([*carry, *percept[1:], *small], carry[0].shape[:1], np)
        # These two transfers are meant. `device_put` and `device_get` cost more than the step.
        with jax.transfer_guard_host_to_device("allow"), jax.transfer_guard_device_to_host("allow"):
            result = np.asarray(self.model.step(self._placed, packed, *images))
        size = self.model.carry.size
        return [result[:, :size]], result[:, size:]

    def state(self) -> dict[str, Any]:
        return {
            "kind": "recurrent",
            "config": self.model.config.to_dict(),
            "horizon": self.model.horizon,
            "weights": self.model.to_saved(self.weights),
        }

    @classmethod
    def from_state(cls, saved: Mapping[str, Any], core: Any) -> "RecurrentQ":
        """Rebuilds what `state` described, with the user's own core if it had one."""
        observation_space, action_space = map(rebuild, saved["spaces"])
        model = Model(saved_config(saved, core), observation_space, action_space, saved["horizon"])
        return cls(model, model.from_saved(saved["weights"]))


def saved_config(saved: Mapping[str, Any], core: Any) -> RecurrentConfig:
    """Returns the settings of a saved policy."""
    fields = dict(saved["config"])
    if fields["core"] == USER_CODE:
        if core is None:
            raise ValueError(
                "this agent was built with your own core, which a file cannot hold; "
                "pass it as core="
            )
        fields["core"] = core
    config = RecurrentConfig(**fields)
    # A network is built before its weights are compared, so the sizes must be plausible first.
    held = sum(leaf.size for leaf in jax.tree.leaves(saved["weights"]))
    linear = isinstance(config.core, str) and "lru" in config.core.split("+")
    if (
        config.depth * config.hidden_size * max(config.hidden_size, linear * config.memory_size)
        > held
    ):
        raise ArchiveError("is corrupt: its settings describe a larger network than it holds")
    return config

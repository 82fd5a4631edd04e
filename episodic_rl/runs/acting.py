"""The one interface through which any trained network is asked for actions."""

from typing import Any, NamedTuple, Protocol

import numpy as np

Carry = list[np.ndarray]


class Percept(NamedTuple):
    """What `N` envs show at one moment. Where `is_first` is true, the previous values are void.

    Attributes:
        obs: An `[N, ...]` array for each leaf of the observation space.
        prev_action: `[N]`, `int32`, numbered from 0.
        prev_reward: `[N]`, `float32`.
        is_first: `[N]`.
    """

    obs: list[Any]
    prev_action: Any
    prev_reward: Any
    is_first: Any

    @classmethod
    def first(cls, obs: list[np.ndarray]) -> "Percept":
        """Returns the percept of envs that have all just been reset."""
        count = len(obs[0])
        return cls(
            obs, np.zeros(count, np.int32), np.zeros(count, np.float32), np.ones(count, bool)
        )


class QFunction(Protocol):
    """A frozen network, stepped over a batch of envs. It changes none of its arguments."""

    needs_reward: bool

    def initial(self, count: int) -> Carry:
        """Returns blank memory: arrays whose first axis has `count` entries."""

    def __call__(self, carry: Carry, percept: Percept) -> tuple[Carry, np.ndarray]:
        """Returns the next memory, and `[N, actions]` values."""

    def state(self) -> dict[str, Any]:
        """Returns what a file needs to rebuild this function."""


def greedy(values: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
    """Returns the best allowed action of each row."""
    return (values if allowed is None else np.where(allowed, values, -np.inf)).argmax(axis=-1)

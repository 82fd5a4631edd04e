"""The ways in which an adaptive network can be asked to act. This needs only NumPy."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from episodic_rl.config import RecurrentConfig

_REACTIVE_START = 0.5  # that arm's chance of being the best, before any trial
_VIEWS = False, True  # whether the previous action and reward are hidden


class Arm(NamedTuple):
    """One way to act.

    Attributes:
        gamma: The head's discount.
        memory: Whether it is a head of the recurrent network, and not the reactive one.
        blind: Whether the previous action and reward are hidden from it.
    """

    gamma: float
    memory: bool
    blind: bool


def discounts_up_to(gamma: float | None) -> list[float]:
    """Returns those of the heads, from the shortest. Without a `gamma`: 0, 0.7, 0.99 and 1."""
    gamma = 1.0 if gamma is None else gamma
    return sorted({0.0, min(0.7, round(gamma**4, 8)), min(0.99, round(gamma**2, 8)), gamma})


def arms_for(config: RecurrentConfig, discounts: Sequence[float] = ()) -> list[Arm]:
    """Returns what an adaptive agent chooses among. Any reactive arm is the last."""
    discounts = discounts or discounts_up_to(config.gamma)
    views = _VIEWS if config.use_previous_action or config.use_previous_reward else (False,)
    arms = [Arm(gamma, True, blind) for blind in views for gamma in discounts]
    plain = set(config.own_parts) <= {"exploration"}  # a user's network is not bypassed
    return [*arms, Arm(_longest_discounted(discounts), False, True)] if plain else arms


def first_shares(arms: Sequence[Arm]) -> np.ndarray:
    """Returns each arm's chance of being the best, before any trial."""
    shares = np.ones(len(arms), np.float32)
    if not arms[-1].memory:
        shares[-1] = (len(arms) - 1) * _REACTIVE_START / (1 - _REACTIVE_START)
    return shares / shares.sum()


def fullest(arms: Sequence[Arm]) -> np.ndarray:
    """Returns shares that are all on the arm that sees most, and looks far but counts on no end."""
    gamma = _longest_discounted([arm.gamma for arm in arms])
    return np.eye(len(arms), dtype=np.float32)[arms.index(Arm(gamma, True, False))]


def _longest_discounted(discounts: Sequence[float]) -> float:
    return max((gamma for gamma in discounts if gamma < 1), default=1.0)

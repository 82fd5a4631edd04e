"""Exploration, as scores whose maximum is the action. The host and the device share these.

Each takes `noise`: uniform numbers in [0, 1), shaped like the Q-values.
"""

from collections.abc import Callable
from types import ModuleType

import numpy as np

from episodic_rl.arrays import AnyArray, Same

Rule = Callable[..., AnyArray]  # a user's: Q-values and steps to probabilities
_TINY = 1e-30


def epsilon_greedy(values: Same, noise: Same, random: AnyArray, xp: ModuleType = np) -> Same:
    """Takes any action alike in the rows that `random` flags."""
    return xp.where(random[:, None], noise, values)


def by_rule(
    values: Same, noise: Same, rule: Rule, steps: float | AnyArray, xp: ModuleType = np
) -> Same:
    """Draws from a rule's probabilities, by a race of exponential clocks."""
    chances = xp.asarray(rule(values, steps))
    if chances.shape != values.shape or (xp is np and not (chances >= 0).all()):
        raise ValueError(
            f"exploration returned {chances!r:.200} for Q-values of shape {values.shape}; it must "
            "return a probability for each. Q is -inf where an action is masked"
        )
    return chances / -xp.log(noise + _TINY)

"""How exploration, the learning rate and the importance exponent change over a run.

Each is a function of env steps. They take NumPy or JAX values alike.
"""

from types import ModuleType
from typing import Any

import numpy as np

from episodic_rl.arrays import AnyArray
from episodic_rl.config import AgentConfig, QConfig


def epsilon(
    config: QConfig, steps: float | AnyArray, span: int, num_envs: int, xp: ModuleType = np
) -> Any:
    """Returns `[num_envs]` chances of a random action, falling linearly to their final values."""
    end: Any = config.epsilon_end
    if isinstance(end, tuple):
        place = np.arange(num_envs) / (num_envs - 1) if num_envs > 1 else np.full(1, 0.5)
        end = end[0] * (end[1] / end[0]) ** place
    progress = xp.minimum(steps / min(config.epsilon_steps, span), 1)
    return xp.full(num_envs, config.epsilon_start * (1 - progress)) + progress * end


def learning_rate(
    config: AgentConfig, steps: float | AnyArray, span: int, xp: ModuleType = np
) -> Any:
    """Returns the rate, on a cosine from its peak to its floor."""
    wave = (1 + xp.cos(np.pi * xp.minimum(steps / span, 1))) / 2
    return config.learning_rate * (config.learning_rate_end + (1 - config.learning_rate_end) * wave)


def logged(config: AgentConfig, steps: int, span: int, num_envs: int | None) -> dict[str, float]:
    """Returns the columns that the schedules fill, but for those that a user's part replaces."""
    row = {}
    if num_envs and isinstance(config, QConfig) and "exploration" not in config.own_parts:
        row["epsilon"] = float(epsilon(config, steps, span, num_envs).mean())
    if "optimizer" not in config.own_parts:
        row["learning_rate"] = float(learning_rate(config, steps, span))
    return row


def priority_beta(config: AgentConfig, steps: int, span: int) -> float:
    """Returns the exponent of the importance weights, rising linearly to 1."""
    return min(1.0, config.priority_beta + (1 - config.priority_beta) * steps / span)

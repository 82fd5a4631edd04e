"""The Gymnasium ids of the built-in tasks."""

from typing import Any

import gymnasium as gym

_TASKS: dict[str, tuple[str, dict[str, Any]]] = {
    "HiddenVelocityCartPole": ("cartpole:HiddenVelocityCartPole", {"max_episode_steps": 200}),
    "PassiveTMaze": ("tmaze:TMaze", {}),
    "ActiveTMaze": ("tmaze:TMaze", {"kwargs": {"active": True}}),
    "MemoryChain": ("chain:MemoryChain", {}),
    "PixelCatch": ("catch:PixelCatch", {}),
}


def register() -> None:
    """Registers the tasks by name, so that none is imported before it is made."""
    for name, (entry, options) in _TASKS.items():
        if (id := f"episodic_rl/{name}-v0") not in gym.registry:
            gym.register(id, f"episodic_rl.envs.{entry}", **options)

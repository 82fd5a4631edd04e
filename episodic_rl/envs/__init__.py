"""Built-in memory tasks, and wrappers that hide part of an env's state."""

from episodic_rl.envs.wrappers import FlickerObservation, HideObservation

__all__ = ["FlickerObservation", "HideObservation"]

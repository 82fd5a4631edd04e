"""Both agents' settings, as frozen dataclasses that check themselves."""

from episodic_rl.config.agents import CORES, AgentConfig, DQNConfig, RecurrentConfig

__all__ = ["CORES", "AgentConfig", "DQNConfig", "RecurrentConfig"]

"""Every agent's settings, as frozen dataclasses that check themselves."""

from episodic_rl.config.classic import DQNConfig
from episodic_rl.config.recurrent import CORES, MemoryConfig, RecurrentConfig, SACConfig
from episodic_rl.config.shared import PARTS, AgentConfig, QConfig

CONFIGS: dict[str, type[AgentConfig]] = {c.KIND: c for c in (RecurrentConfig, SACConfig, DQNConfig)}

__all__ = [
    "CONFIGS",
    "CORES",
    "PARTS",
    "AgentConfig",
    "DQNConfig",
    "MemoryConfig",
    "QConfig",
    "RecurrentConfig",
    "SACConfig",
]

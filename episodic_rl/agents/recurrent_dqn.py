"""Recurrent Q-learning from episodic replay."""

from episodic_rl.agents.recurrent import RecurrentAgent, kind_of
from episodic_rl.config import RecurrentConfig


class RecurrentDQN(RecurrentAgent):
    """A Q-learning agent with memory, for a partially observed env with discrete actions.

    Its settings are those of `RecurrentConfig`.
    """

    KIND = kind_of(RecurrentConfig)

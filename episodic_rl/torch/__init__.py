"""The buffers for torch users, and classic DQN. Nothing here imports JAX."""

from episodic_rl.errors import require

require("torch", "torch")

from episodic_rl.config import DQNConfig  # noqa: E402
from episodic_rl.torch.agent import DQN  # noqa: E402
from episodic_rl.torch.buffer import TorchBuffer  # noqa: E402

__all__ = ["DQN", "DQNConfig", "TorchBuffer"]

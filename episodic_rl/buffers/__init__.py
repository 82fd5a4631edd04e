"""Replay buffers in plain NumPy: three views of one step store."""

from episodic_rl.buffers.batches import SequenceBatch, TransitionBatch
from episodic_rl.buffers.episodic import EpisodicBuffer
from episodic_rl.buffers.frames import FrameStackBuffer
from episodic_rl.buffers.transitions import TransitionBuffer
from episodic_rl.buffers.vector import VectorWriter

__all__ = [
    "EpisodicBuffer",
    "FrameStackBuffer",
    "SequenceBatch",
    "TransitionBatch",
    "TransitionBuffer",
    "VectorWriter",
]

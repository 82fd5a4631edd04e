"""Stepping a network through a whole buffer, to find the memory with which it reaches each step."""

from collections.abc import Iterator

import jax
import numpy as np

from episodic_rl.buffers import EpisodicBuffer
from episodic_rl.buffers.windows import Slots
from episodic_rl.policies.q_function import QFunction, StepInputs

_FEW_STREAMS, _MANY_STREAMS, _MANY_STEPS = 16, 256, 50_000
_LEAD_IN = 1_024  # steps that warm up a stream which starts in mid-episode


def refresh_carries(buffer: EpisodicBuffer, q: QFunction) -> None:
    """Stores the memory with which a network would reach each window."""
    rule, store = buffer.carry_rule, buffer.store
    if buffer.carry_size and store.position.max() > rule.sequence_len + 1:
        for at, slots, carry, _ in replayed(buffer, q):
            kept = rule.keeps(slots.position - 1)
            buffer.carries[rule.slot(*np.divmod(at[kept], store.ring_size))] = carry[kept]


def replayed(
    buffer: EpisodicBuffer, q: QFunction
) -> Iterator[tuple[np.ndarray, Slots, np.ndarray, np.ndarray]]:
    """Yields indices, their slots, the carry before them, and values. No ring may have wrapped."""
    store = buffer.store
    held = np.flatnonzero(store.position)
    streams = _FEW_STREAMS if len(held) <= _MANY_STEPS else _MANY_STREAMS
    cuts = np.linspace(0, len(held), streams + 1).astype(int)
    starts = cuts[:-1] - np.minimum(store.position[held[cuts[:-1]]] - 1, _LEAD_IN)
    carry = q.initial(streams)
    for step in range((cuts[1:] - starts).max()):
        wanted = (cuts[:-1] <= starts + step) & (starts + step < cuts[1:])
        slots, before = buffer.slots(at := held[np.minimum(starts + step, len(held) - 1)]), carry[0]
        is_first = (slots.position == 1) | (step == 0)
        carry, values = q(carry, StepInputs(slots.obs, slots.action, slots.reward, is_first))
        yield jax.tree.map(lambda x, rows=wanted: x[rows], (at, slots, before, values))

"""Short windows from anywhere in replay, for a network that has no memory to warm up.

They are far less alike than a few whole episodes. The host and the device share this code.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from episodic_rl.arrays import AnyArray
from episodic_rl.buffers.batches import SequenceBatch

_BY_REWARD = 0.25  # the fraction of windows


class Slots(NamedTuple):
    """Observations, each with the step that led to it and its place in the episode, from 1."""

    obs: list[Any]
    extras: dict[str, Any]
    action: Any
    reward: Any
    terminated: Any
    position: Any


def draw_windows(
    read: Callable[[Any], Slots],
    reward: AnyArray,
    position: AnyArray,
    written: AnyArray,
    uniform: AnyArray,
    steps: int,
    xp: ModuleType = np,
) -> SequenceBatch:
    """Returns windows whose weights make every step count alike.

    Drawn evenly, a rare reward would be in few batches, and then be clipped. So some windows lie
    around a step that is drawn by how far its reward is from the mean, and weigh that much less.

    Args:
        read: Returns the slots with these indices. Each env has a ring of them.
        reward: The store's column.
        position: Likewise.
        written: `[num_envs]`. How many observations each has ever written.
        uniform: `[3, rows]`, in [0, 1).
        steps: In a window. It may span an episode boundary, or hang over an end of the ring.
        xp: NumPy or `jax.numpy`.
    """
    ring, real = len(position) // len(written), position > 1
    held = xp.minimum(written, ring)
    ends = (held + steps).cumsum()
    rank = xp.minimum(uniform[0] * ends[-1], ends[-1] - 1).astype(np.int32)
    env = (rank[:, None] >= ends[None]).sum(axis=1)
    back = ends[env] - rank  # of its first observation, where 1 is the newest

    mean = (reward * real).sum() / xp.maximum(real.sum(dtype="f"), 1)
    surprises = (xp.abs(reward - mean) * real).cumsum(dtype=float)
    fraction = _BY_REWARD * (surprises[-1] > 0)
    slot = xp.minimum(xp.searchsorted(surprises, uniform[0] * surprises[-1]), len(position) - 1)
    around = (written[slot // ring] - 1 - slot) % ring + 2 + (uniform[1] * steps).astype(np.int32)
    by_reward = uniform[2] < fraction
    env, back = xp.where(by_reward, slot // ring, env), xp.where(by_reward, around, back)

    back = back[:, None] - np.arange(steps + 1)[None]
    rows = read(env[:, None] * ring + (written[env][:, None] - back) % ring)
    inside = (back >= 1) & (back <= held[env][:, None])
    stepped = inside[:, 1:] & (rows.position[:, 1:] > 1)
    surprise = (xp.abs(rows.reward[:, 1:] - mean) * stepped).mean(axis=1, keepdims=True)
    chance = 1 - fraction + fraction * ends[-1] * surprise / (surprises[-1] + 1e-30)
    batch = batch_of(rows, inside[:, :-1] & stepped, xp.zeros((len(env), 0), np.float32), xp)
    return batch._replace(weight=(batch.weight / chance).astype(np.float32))


def closes_episode(
    position: AnyArray, written: AnyArray, open: AnyArray, env: AnyArray, serial: AnyArray
) -> Any:
    """Returns which observations are the last of an episode that has ended.

    Args:
        position: The store's column.
        written: `[num_envs]`. How many observations each has ever written.
        open: `[num_envs]`. Whether its newest episode is still going on.
        env: Of each observation.
        serial: Likewise.
    """
    ring_size, newest = len(position) // len(written), serial + 1 == written[env]
    return (newest & ~open[env]) | (
        ~newest & (position[env * ring_size + (serial + 1) % ring_size] == 1)
    )


def batch_of(rows: Slots, mask: AnyArray, carry: AnyArray, xp: ModuleType) -> SequenceBatch:
    """Returns `[B, T + 1]` slots as a batch whose `obs` is a list of leaves."""
    return SequenceBatch(
        obs=rows.obs,
        action=rows.action[:, 1:],
        reward=rows.reward[:, 1:],
        terminated=rows.terminated[:, 1:],
        mask=mask,
        is_first=rows.position == 1,
        prev_action=rows.action[:, 0],
        prev_reward=rows.reward[:, 0],
        carry=carry,
        weight=xp.ones(mask.shape, np.float32),
        id=None,
        extras=rows.extras,
    )

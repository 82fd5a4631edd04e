"""Choosing the shape of a batch, so that the user does not have to."""

import math
from collections.abc import Sequence

from episodic_rl.config import RecurrentConfig
from episodic_rl.spaces import Leaf

UPDATES_PER_ROUND = 4
MORE_UPDATES = "raise replay_ratio, or lower batch_size or sequence_len"
_BATCH_STEPS = 400
_WINDOW = 256  # for episodes that are long or endless
_LONGEST_WHOLE = 2048
_WIDENING, _WIDEST_BYTES = 8, 1 << 25
_NARROW, _FEW_ROWS = 128, 4


def horizon(config: RecurrentConfig, episode_limit: int | None) -> int:
    """Returns how many steps the cores should at first be able to remember."""
    known = episode_limit if episode_limit and episode_limit <= _LONGEST_WHOLE else None
    return max(2, known or config.sequence_len or _WINDOW // 2)


def first_sequence_len(config: RecurrentConfig, episode_limit: int | None, num_envs: int) -> int:
    """Returns the row length to use until some episodes have been seen."""
    wanted = episode_limit if episode_limit and episode_limit <= _LONGEST_WHOLE else _WINDOW
    room = (config.buffer_size // num_envs - config.burn_in) // 2
    return config.sequence_len or max(1, min(wanted, room))


def settled_sequence_len(
    first: int, episode_limit: int | None, shortest: float, longest: int
) -> int:
    """Returns the row length, given the shortest ended episode and the longest of any so far."""
    if episode_limit and episode_limit <= _WINDOW:
        return first
    if shortest == longest:
        return min(first, longest)
    # Episodes tend to lengthen as the agent improves, so leave room.
    return min(first, max(2 * longest, _WINDOW // 2))


def stores_carry(config: RecurrentConfig, episode_limit: int | None, sequence_len: int) -> bool:
    """Whether replay keeps the actor's memory: only if a row may start in mid-episode."""
    return config.stored_carry and not (episode_limit and episode_limit <= sequence_len <= _WINDOW)


def rows(config: RecurrentConfig, sequence_len: int) -> int:
    """Returns the rows in a batch that `replay_ratio` counts."""
    wanted = config.batch_size or max(2, round(_BATCH_STEPS / sequence_len))
    return -(-wanted // config.devices) * config.devices


def widened_rows(config: RecurrentConfig, sequence_len: int, leaves: Sequence[Leaf]) -> int:
    """Returns the rows in a batch on an accelerator, where launches set a small update's time.

    The further rows take nothing from the number of updates.
    """
    counted = rows(config, sequence_len)
    step_bytes = sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in leaves)
    room = _WIDEST_BYTES // (counted * (config.burn_in + sequence_len) * step_bytes)
    return config.batch_size or counted * max(1, min(_WIDENING, room))


def round_steps(config: RecurrentConfig, sequence_len: int) -> float:
    """Returns the env steps from one round of updates to the next."""
    return UPDATES_PER_ROUND * rows(config, sequence_len) * sequence_len / config.replay_ratio


def suits_a_cpu(config: RecurrentConfig, leaves: Sequence[Leaf]) -> bool:
    """Whether an update is so small that a CPU beats a GPU that launches kernels step by step."""
    narrow = config.hidden_size <= _NARROW and (config.batch_size or 0) <= _FEW_ROWS
    return narrow and config.devices == 1 and not any(leaf.is_image for leaf in leaves)

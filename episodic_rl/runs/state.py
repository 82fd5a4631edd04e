"""What a run counts, and the random streams that its seed gives."""

import dataclasses
import math

import numpy as np

from episodic_rl.buffers.base import checked_int
from episodic_rl.runs.metrics import Tally

# What a seed is derived for, so that no two uses share a random stream.
ENVS, EXPLORATION, REPLAY, NETWORK, EVALUATION = range(5)


@dataclasses.dataclass
class RunState:
    """The counters of an agent's life."""

    run_id: str
    seed: int
    span: int  # the env steps that schedules cover; 0 until that is known
    steps: int = 0
    total_steps: int = 0
    episodes: int = 0
    updates: int = 0
    seconds: float = 0.0
    best: float = -math.inf
    shortest: float = math.inf
    longest: int = 0
    next_round: float | None = None  # the step at which more updates are due
    tally: Tally = dataclasses.field(default_factory=Tally)


def seed_for(seed: int, *use: int) -> int:
    """Derives the seed of one random stream from that of the run."""
    return int(np.random.SeedSequence([seed, *use]).generate_state(1)[0] >> 2)


def step_count(total_steps: float) -> int:
    """Checks `total_steps`, which may be written like `1e6`."""
    exact = isinstance(total_steps, float) and total_steps.is_integer()
    return checked_int("total_steps", int(total_steps) if exact else total_steps, 1)

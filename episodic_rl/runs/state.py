"""What a run counts, and the random streams that its seed gives."""

import dataclasses
import math

import numpy as np

from episodic_rl.arguments import checked_int
from episodic_rl.envs.infos import success_in
from episodic_rl.errors import notify
from episodic_rl.runs.metrics import Tally

# What a seed is derived for, so that no two uses share a random stream.
ENVS, EXPLORATION, REPLAY, NETWORK, EVALUATION, DATASET = range(6)
_RECENT_EPISODES, _OUTGROWN = 64, 10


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
    recent: list[float] = dataclasses.field(default_factory=list)  # the latest returns
    offline: bool = False  # whether it was `fit` that was called last
    fitted: int = 0  # the updates that `fit` has made, its total, and what its schedule spans
    total_fitted: int = 0
    fit_span: int = 0

    @property
    def unit(self) -> str:
        """What `position` and `goal` count."""
        return "updates" if self.offline else "steps"

    @property
    def position(self) -> int:
        """How far `train` or `fit` has come."""
        return self.fitted if self.offline else self.steps

    @property
    def goal(self) -> int:
        """Where it ends."""
        return self.total_fitted if self.offline else self.total_steps

    @property
    def schedule(self) -> tuple[int, int]:
        """The position, and what the schedules span."""
        return self.position, self.fit_span if self.offline else self.span

    def aim(self, total: int, offline: bool, fixed_span: int | None) -> None:
        """Sets the goal, and the schedules' span if that is still open."""
        self.offline = offline
        if offline:
            self.total_fitted, self.fit_span = total, self.fit_span if self.fitted else total
            return
        if not fixed_span and self.updates == self.fitted:  # the old schedules have not been used
            self.span = 0
        elif not fixed_span and total >= _OUTGROWN * self.span > self.total_steps:
            notify(
                f"the schedules spanned the first train({self.span:,}), so this one goes on at "
                "their final, low learning rate; to train in stages, build the agent with "
                "schedule_steps set to the whole length"
            )
        self.total_steps, self.span = total, self.span or total

    def count_episode(self, total: float, length: int, numbers: dict[str, float]) -> None:
        """Takes in a training episode's return, length and last info."""
        self.episodes += 1
        self.shortest, self.longest = min(self.shortest, length), max(self.longest, length)
        self.recent = [*self.recent[1 - _RECENT_EPISODES :], total]
        values = {f"info/{name}": x for name, x in numbers.items()}
        # Some envs say so only when they succeed.
        if (key := success_in(numbers)) or "success_rate" in self.tally.sums:
            values["success_rate"] = bool(key and numbers[key])
        self.tally.add({"return": total, "length": length} | values)


def seed_for(seed: int, *use: int) -> int:
    """Derives the seed of one random stream from that of the run."""
    return int(np.random.SeedSequence([seed, *use]).generate_state(1)[0] >> 2)


def step_count(total_steps: float, name: str = "total_steps") -> int:
    """Checks `total_steps`, which may be written like `1e6`."""
    exact = isinstance(total_steps, float) and total_steps.is_integer()
    return checked_int(name, int(total_steps) if exact else total_steps, 1)

"""Playing greedy episodes."""

import dataclasses

import numpy as np
from gymnasium.vector import AutoresetMode

from episodic_rl.buffers.base import whole
from episodic_rl.errors import notify
from episodic_rl.runs.acting import Percept, QFunction, greedy
from episodic_rl.runs.stepper import Stepper

_ENDLESS = 10_000


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The outcome of greedy episodes.

    Attributes:
        returns: `[episodes]`. Each episode's undiscounted sum of rewards.
        lengths: `[episodes]`. Each episode's steps.
    """

    returns: np.ndarray
    lengths: np.ndarray

    @property
    def mean(self) -> float:
        """The mean return."""
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        """The standard deviation of the returns."""
        return float(self.returns.std())

    def __repr__(self) -> str:
        return (
            f"return {self.mean:.4g} ± {self.std:.2g} over {len(self.returns)} episodes "
            f"of {self.lengths.mean():.0f} steps on average"
        )


def last_resort(episode_limit: int | None) -> int:
    """Returns where to cut an episode that does not end. A stated limit may be a wrong guess."""
    return max(episode_limit or 0, _ENDLESS)


def play(
    q: QFunction,
    stepper: Stepper,
    episodes: int,
    seed: int,
    max_steps: int | None,
    episode_limit: int | None,
) -> Evaluation:
    """Plays episodes in rounds, one in each env. Episode `i` starts from the seed `seed + i`.

    Counting whichever episodes end first would favour short ones. Without `max_steps`, an episode
    that does not end is cut with a notice.
    """
    episodes, seed = whole("episodes", episodes, 1), whole("seed", seed, 0)
    cut = last_resort(episode_limit) if max_steps is None else whole("max_steps", max_steps, 1)
    returns, lengths = np.zeros(episodes), np.zeros(episodes, np.int64)
    for done in range(0, episodes, stepper.count):
        obs, infos = stepper.reset(seed + done)
        carry, percept = q.initial(stepper.count), Percept.first(obs)
        allowed, live = infos.get("action_mask"), np.arange(min(stepper.count, episodes - done))
        for _ in range(cut):
            carry, values = q(carry, percept)
            actions = greedy(values, allowed).astype(np.int32)
            obs, reward, terminated, truncated, infos = stepper.step(actions)
            ends, allowed = terminated | truncated, infos.get("action_mask")
            returns[done + live] += reward[live]
            lengths[done + live] += 1
            if not len(live := live[~ends[live]]):
                break
            if ends.any() and stepper.autoreset.mode is AutoresetMode.DISABLED:
                stepper.restart(ends)
            percept = Percept(obs, actions, reward.astype(np.float32), ends)
        if len(live) and max_steps is None:
            notify(f"episodes were cut after {cut:,} steps; choose another limit with max_steps=")
    return Evaluation(returns, lengths)

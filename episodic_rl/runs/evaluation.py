"""Running greedy episodes."""

import contextlib
import dataclasses

import numpy as np
from gymnasium.vector import AutoresetMode

from episodic_rl.buffers.base import checked_int
from episodic_rl.envs.source import EnvSource
from episodic_rl.errors import notify
from episodic_rl.policies.actor import QFunction, StepInputs, act
from episodic_rl.runs.stepper import Stepper
from episodic_rl.signals import abandonable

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


def check_arguments(episodes: int, seed: int, max_steps: int | None) -> None:
    """Refuses bad ones, before any env is made or disturbed."""
    checked_int("episodes", episodes, 1)
    checked_int("seed", seed, 0)
    checked_int("max_steps", 1 if max_steps is None else max_steps, 1)


def evaluate(
    q: QFunction,
    envs: EnvSource,
    count: int,
    fresh: bool,
    use_action_mask: bool,
    episodes: int,
    seed: int,
    max_steps: int | None,
) -> Evaluation:
    """Runs greedy episodes. Episode `i` starts from the seed `seed + i`.

    Args:
        q: The network.
        envs: What makes the envs.
        count: How many to step together, if they can be made.
        fresh: Whether they must be new ones, since the user's own is in use.
        use_action_mask: Whether to obey the envs' masks.
        episodes: How many.
        seed: The first episode's.
        max_steps: Where to cut an episode. Without it, an endless one is cut with a notice.
    """
    check_arguments(episodes, seed, max_steps)
    cut = max_steps or last_resort(envs.episode_limit)
    with abandonable():
        opened = envs.open_new(count) if fresh else envs.open(count)
    with contextlib.closing(Stepper(opened, envs, q.actions, use_action_mask)) as stepper:
        result, unfinished = _in_rounds(q, stepper, episodes, seed, cut)
    if unfinished and max_steps is None:
        notify(f"episodes were cut after {cut:,} steps; choose another limit with max_steps=")
    return result


def _in_rounds(
    q: QFunction, stepper: Stepper, episodes: int, seed: int, cut: int
) -> tuple[Evaluation, int]:
    """Runs an episode in each env at a time: counting the first to end would favour short ones."""
    unfinished = 0
    returns, lengths = np.zeros(episodes), np.zeros(episodes, np.int64)
    for done in range(0, episodes, stepper.count):
        obs, infos = stepper.reset(int(seed + done))
        carry, inputs = q.initial(stepper.count), StepInputs.first(obs, q.actions)
        allowed, live = infos.get("action_mask"), np.arange(min(stepper.count, episodes - done))
        for _ in range(cut):
            carry, actions = act(q, carry, inputs, allowed)
            obs, reward, terminated, truncated, infos = stepper.step(actions)
            ends, allowed = terminated | truncated, infos.get("action_mask")
            returns[done + live] += reward[live]
            lengths[done + live] += 1
            if not len(live := live[~ends[live]]):
                break
            if ends.any() and stepper.autoreset.mode is AutoresetMode.DISABLED:
                stepper.restart(ends)
            inputs = StepInputs(obs, actions, reward.astype(np.float32), ends)
        unfinished += len(live)
    return Evaluation(returns, lengths), unfinished

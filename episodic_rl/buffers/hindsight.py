"""Hindsight relabelling (Andrychowicz et al. 2017), of whole episodes as they are drawn."""

import math
from collections.abc import Callable

import numpy as np

from episodic_rl.buffers.batches import SequenceBatch
from episodic_rl.spaces import ACHIEVED, DESIRED

GOALS = 5  # of each episode, as in the paper: its own, and four that it reached


class Hindsight:
    """Pretends that an episode's goal was one that it reached.

    Args:
        compute_reward: Maps `[N, ...]` achieved and desired goals to rewards.
        burn_in: The steps at the start of a row that are only seen.

    Attributes:
        highest: The highest goal reward of any step that went on, and of any that terminated. If
            the second is above the first, then the env ends once the reward is above the first.
    """

    def __init__(
        self, compute_reward: Callable[[np.ndarray, np.ndarray], np.ndarray], burn_in: int
    ) -> None:
        self._compute_reward, self._burn_in = compute_reward, burn_in
        self.highest = [-math.inf, -math.inf]

    def relabel(self, batch: SequenceBatch, rng: np.random.Generator, whole: bool = True) -> None:
        """Changes a batch in place: its goals, rewards, ends and stored memory.

        Args:
            batch: Its `obs` is nested.
            rng: Chooses the episodes and their goals.
            whole: False for short windows, which have no burn-in.
        """
        achieved, desired = batch.obs[ACHIEVED], batch.obs[DESIRED]
        # Everything here is by observation, with the step that led to it.
        learned = np.pad(batch.mask, ((0, 0), (1, 0)))
        measured = np.isfinite(achieved).reshape(*learned.shape, -1).all(axis=-1)
        starts = batch.is_first | (np.arange(learned.shape[1]) == 0)
        episode = starts.ravel().cumsum().reshape(starts.shape) - 1

        # Each episode's goal is what it achieved at one of its steps, all equally likely.
        candidates = rng.permutation(np.flatnonzero(learned & measured))
        source = np.full(episode.max() + 1, -1)
        source[episode.flat[candidates]] = candidates
        source[rng.random(len(source)) > 1 - 1 / GOALS] = -1
        changed = source[episode] >= 0
        goals = achieved.reshape(-1, *achieved.shape[2:])[source[episode]]

        seen = learned | (np.arange(learned.shape[1]) <= self._burn_in * whole)
        paid = seen & measured & ~batch.is_first
        before, after = np.zeros((2, *learned.shape), np.float32)
        if not (paid & changed).any():
            return
        before[paid] = self._compute_reward(achieved[paid], desired[paid])
        after[paid & changed] = self._compute_reward(
            achieved[paid & changed], goals[paid & changed]
        )
        gain = np.where(changed, after - before, 0)  # any other terms of the reward stay
        desired[changed] = goals[changed]
        batch.prev_reward[:] += gain[:, 0]
        batch.reward[:] += gain[:, 1:]
        self._end_at_goals(batch, *(x[:, 1:] for x in (before, after, changed & paid, episode)))
        if batch.carry.size:  # that memory is of the other goal
            batch.carry[changed[:, 0]] = 0
            batch.is_first[changed[:, 0], 0] = True

    def _end_at_goals(
        self,
        batch: SequenceBatch,
        before: np.ndarray,
        after: np.ndarray,
        changed: np.ndarray,
        episode: np.ndarray,
    ) -> None:
        for at, steps in enumerate([~batch.terminated, batch.terminated]):
            found = before[batch.mask & steps].max(initial=-np.inf)
            self.highest[at] = max(self.highest[at], float(found))
        going_on, ending = self.highest
        if ending <= going_on:
            return
        reached = changed & batch.mask & (after > going_on)
        undone = changed & batch.terminated & (before > going_on) & ~reached
        first = np.full(episode.max() + 1, reached.shape[1])
        np.minimum.at(first, episode[reached], np.nonzero(reached)[1])
        batch.mask[np.arange(reached.shape[1]) > first[episode]] = False
        batch.terminated[:] = (batch.terminated & ~undone) | reached
        if batch.truncated is not None:
            batch.truncated[:] = (batch.truncated | undone) & ~reached

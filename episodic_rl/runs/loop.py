"""The training loop, the same for every agent."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from episodic_rl.errors import notify
from episodic_rl.runs.learner import Learner
from episodic_rl.runs.state import RunState
from episodic_rl.signals import abandonable

CALLBACK_EVERY = 1_000
_FEW_UPDATES, _SLOW_PACE, _TRIAL_STEPS = 200, 250, 5_000


class Source(Protocol):
    """Where steps come from, `count` at a time."""

    count: int

    def collect(self, learner: Learner, progress: RunState) -> None:
        """Adds steps to the learner's replay, and counts them."""


def train(
    learner: Learner,
    source: Source,
    write_due: Callable[[int], None],
    progress: RunState,
    warmup_steps: int,
    callback: Callable[[], object] | None,
    signals: Sequence[int],
    alone: bool,
) -> None:
    """Runs until `progress.total_steps`, a callback that returns True, or a signal.

    Whatever affects learning is timed by the step count alone, so where a run was stopped and
    resumed makes no difference.

    Args:
        learner: What learns.
        source: What it learns from.
        write_due: Writes the outputs that fell due after the step that it is given.
        progress: The counters.
        warmup_steps: The steps before the first update.
        callback: Called at least every `CALLBACK_EVERY` steps, with no update in flight.
        signals: Fills as signals arrive.
        alone: Whether no other process learns along. Several vote on stopping, and only rarely.
    """
    called = progress.steps
    while progress.steps < progress.total_steps:
        before = progress.steps
        source.collect(learner, progress)
        if progress.steps >= warmup_steps:
            _catch_up(learner, progress)
        write_due(before)

        finished, stop = progress.steps >= progress.total_steps, False
        if due := finished or progress.steps + source.count > called + CALLBACK_EVERY:
            called = progress.steps
            if callback or finished:
                learner.check()
            with abandonable():
                stop = isinstance(result := callback and callback(), bool | np.bool_) and bool(
                    result
                )
        if (due or alone) and learner.agree(stop or bool(signals)):
            break
    if progress.steps >= max(progress.total_steps, 2 * warmup_steps):
        check_learned(progress.updates)


def _catch_up(learner: Learner, progress: RunState) -> None:
    """Runs the rounds of updates that are due."""
    if progress.next_round is None:
        if learner.agree(not learner.buffer.can_sample()):
            return
        progress.next_round = progress.steps
    while progress.next_round <= progress.steps:
        before, interval = progress.updates, learner.learn(progress)
        progress.next_round += interval
        if not before and progress.updates:
            check_pace(progress.total_steps, interval / progress.updates, learner.remedy)


def check_pace(total_steps: int, steps_per_update: float, remedy: str) -> None:
    """Says so if the settings, and not a short trial, leave a run too few updates to learn."""
    updates = total_steps / steps_per_update
    if updates < _FEW_UPDATES and steps_per_update > _SLOW_PACE and total_steps >= _TRIAL_STEPS:
        notify(
            f"with one update in {steps_per_update:,.0f} steps, this run makes only about "
            f"{updates:.0f}, too few to learn most tasks; train for longer, {remedy}"
        )


def check_learned(updates: int) -> None:
    """Says so if a run has ended without learning anything."""
    if not updates:
        notify(
            "no update was made, since replay had nothing to draw yet; train for longer, or lower "
            "num_envs, sequence_len or warmup_steps"
        )

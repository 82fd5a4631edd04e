"""What the training envs do, from step to step. The host and the device share these functions.

Every trial is epsilon-greedy. A directed one also keeps to the actions that its episode has tried
least at that observation. Those are most trials for as long as rewards are rare.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from episodic_rl.actions import Actions, Joint
from episodic_rl.adaptive import bandit
from episodic_rl.adaptive.novelty import Novelty
from episodic_rl.arrays import AnyArray, Same
from episodic_rl.policies.q_function import StepInputs
from episodic_rl.spaces import Leaf

_SHORTEST_TRIAL, _LONGEST_TRIAL = 50, 1_000  # steps
_SIGNALS = 20  # changes of reward, over which exploring begins to calm down
_DIRECTED, _LEAST_LED = 0.3, 0.125  # fractions of the trials
_SHORT = 20  # steps. A longer plain episode gets no more random actions than these do

PLAIN = 0
GUIDED = 1  # directed, and Q chooses among the least tried actions
LED = 2  # directed, and novelty over the whole run chooses


class Behaviour(NamedTuple):
    """The state of `N` envs. Its own numbers are `float32`, but for the arms and the ways.

    Attributes:
        shares: `[arms]`. Each arm's chance of being the best.
        trials: The latest trials, as `bandit.refit` takes them, in a ring.
        trials_made: How many there have been.
        arm: `[N]`. What each env follows.
        trial: `[4, N]`. Its open trial's steps, summed reward, ended episodes and steps astray.
        way: `[N]`. How it explores in that trial.
        lengths: `[2, N]`. The steps of its open episode, and of the one before.
        strayed: `[N]`. Whether its last action was not the greedy one.
        signals: How many steps had another reward than the step before, or ended with one.
        novelty: What has been tried, if actions are single numbers.
    """

    shares: Any
    trials: Any
    trials_made: Any
    arm: Any
    trial: Any
    way: Any
    lengths: Any
    strayed: Any
    signals: Any
    novelty: Novelty | None

    @classmethod
    def first(
        cls,
        shares: np.ndarray,
        count: int,
        leaves: Sequence[Leaf],
        actions: Actions,
        members: int = 1,
    ) -> "Behaviour":
        """Returns the state before any step. The `members` of a team follow one arm together."""
        env = np.arange(count) // members
        counted = isinstance(actions, Joint)
        return cls(
            shares=shares,
            trials=np.zeros((bandit.KEPT_TRIALS, 4), "f"),
            trials_made=np.zeros((), "f"),
            arm=bandit.draw_arms(shares, (env * 0.618 + 0.9) % 1),
            trial=np.zeros((4, count), "f"),
            way=_draw_ways((env * 0.382 + 0.9) % 1, 1.0),
            lengths=np.zeros((2, count), "f"),
            strayed=np.zeros(count, bool),
            signals=np.zeros((), "f"),
            novelty=Novelty.first(count, actions.count, leaves) if counted else None,
        )

    @property
    def no_signal_yet(self) -> Any:
        """Whether the task has hardly ever changed its reward."""
        return self.signals < _SIGNALS

    def for_length(self, epsilon: AnyArray, xp: ModuleType = np, cautious: bool = False) -> Any:
        """Lowers the epsilons of plain trials in long episodes, so that those reach their ends."""
        length = self.lengths.max(axis=0) * ((self.way == PLAIN) | cautious)
        return epsilon * _SHORT / xp.clip(length, _SHORT, _LONGEST_TRIAL)

    def direct(
        self,
        leaves: Sequence[Leaf],
        inputs: StepInputs,
        values: Same,
        scores: Same,
        xp: ModuleType = np,
        cautious: bool = False,
    ) -> tuple["Behaviour", Same]:
        """Returns the next state, and epsilon-greedy `scores` narrowed as each trial asks."""
        way, novelty = self.way, self.novelty
        if novelty and not cautious:
            novelty = novelty.step(leaves, inputs, way != PLAIN, xp)
            fresh = novelty.freshest(values > -np.inf, way == GUIDED, way == LED, xp)
            scores = xp.where(fresh, scores, -np.inf)
        strayed = scores.argmax(axis=1) != values.argmax(axis=1)
        return self._replace(strayed=strayed, novelty=novelty), scores

    def observe(
        self,
        inputs: StepInputs,
        reward: AnyArray,
        real: AnyArray,
        terminated: AnyArray,
        ended: AnyArray,
        xp: ModuleType = np,
    ) -> tuple["Behaviour", AnyArray]:
        """Counts one step of each `real` env. Returns the next state, and whose trials are over."""
        ended, reward = ended & real, reward.astype("f")
        signal = (terminated & (reward != 0)) | (~inputs.is_first & (reward != inputs.prev_reward))
        counts = xp.stack([real, reward * real, ended, real & self.strayed])
        trial = self.trial + counts.astype("f")
        over = (ended & (trial[0] >= _SHORTEST_TRIAL)) | (trial[0] >= _LONGEST_TRIAL)
        steps = self.lengths[0] + real
        lengths = xp.stack([steps * ~ended, xp.where(ended, steps, self.lengths[1])])
        signals = self.signals + (real & signal).sum(dtype="f")
        return self._replace(trial=trial, lengths=lengths, signals=signals), over

    def next_trials(
        self,
        over: AnyArray,
        steps: float | AnyArray,
        uniform: AnyArray,
        xp: ModuleType = np,
    ) -> "Behaviour":
        """Records the trials that are over, and draws arms and ways by `[2, N]` numbers."""
        score = self.trial[1] / xp.maximum(self.trial[2], 1)
        random = self.trial[3] / xp.maximum(self.trial[0], 1)
        rows = xp.stack([self.arm, random, steps + 0 * score, score], axis=1).astype("f")
        size = len(self.trials)
        place = xp.where(
            over & (over.cumsum() <= size), (self.trials_made + over.cumsum()) % size, -1
        )
        hit = np.arange(size)[:, None] == place[None]
        sparse = (1 + self.signals / _SIGNALS) ** -0.5
        return self._replace(
            trials=xp.where(hit.any(axis=1)[:, None], rows[hit.argmax(axis=1)], self.trials),
            trials_made=((self.trials_made + over.sum()) % size).astype("f"),
            arm=xp.where(over, bandit.draw_arms(self.shares, uniform[0]), self.arm),
            way=xp.where(over, _draw_ways(uniform[1], sparse, xp), self.way),
            trial=self.trial * ~over[None],
        )


def _draw_ways(uniform: AnyArray, sparse: Any, xp: ModuleType = np) -> AnyArray:
    """Returns a way for each uniform number. `sparse` falls from 1 as rewards are seen."""
    guided = _DIRECTED * sparse
    led = xp.maximum(guided, _LEAST_LED)
    return (uniform > 1 - guided - led).astype("i") + (uniform > 1 - led)

"""What the training envs do, from step to step. The host and the device share these functions.

Each trial explores in one of four ways. The two directed ones take the action that the episode has
tried least at that observation, and make up most trials for as long as rewards are rare. An agent
with a head start keeps to the first way, and its random actions are mostly its next best ones.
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
_LONGEST_HOLD = 64
_MEAN_HOLD = float((1 / np.arange(1, _LONGEST_HOLD + 1)).sum())
_SIGNALS = 20  # changes of reward, over which exploring begins to calm down
_SEARCHES, _DIRECTED, _LEAST_LED = 0.4, 0.3, 0.125  # fractions of the trials
_SHORT = 20  # steps. Outside searches, a longer episode gets no more random actions than these do

PLAIN = 0  # epsilon-greedy, and nearly greedy in a long episode
SEARCH = 1  # a random action is held for a while (Dabney et al. 2021)
GUIDED = 2  # directed, and Q chooses among the least tried actions
LED = 3  # directed, and novelty over the whole run chooses


class Behaviour(NamedTuple):
    """The state of `N` envs. Its own arrays are `float32`, but for the arms and the ways.

    Attributes:
        shares: `[arms]`. Each arm's chance of being the best.
        trials: The latest trials, as `bandit.refit` takes them, in a ring.
        trials_made: How many there have been.
        arm: `[N]`. What each env follows.
        trial: `[4, N]`. Its open trial's steps, summed reward, ended episodes and random steps.
        way: `[N]`. How it explores in that trial.
        lengths: `[2, N]`. The steps of its open episode, and of the one before.
        hold: `[N]`. For how many more steps it repeats its random action.
        held: `[N, actions]`. The scores that gave that action.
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
    hold: Any
    held: Any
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
            way=_draw_ways((env * 0.382 + 0.9) % 1, 1.0, counted),
            lengths=np.zeros((2, count), "f"),
            hold=np.zeros(count, "f"),
            held=np.zeros((count, actions.count), "f"),
            signals=np.zeros((), "f"),
            novelty=Novelty.first(count, actions.count, leaves) if counted else None,
        )

    @property
    def no_signal_yet(self) -> Any:
        """Whether the task has hardly ever changed its reward."""
        return self.signals < _SIGNALS

    def explore(
        self,
        leaves: Sequence[Leaf],
        inputs: StepInputs,
        values: Same,
        coins: Same,
        noise: Same,
        scheduled: AnyArray,
        xp: ModuleType = np,
        cautious: bool = False,
    ) -> tuple["Behaviour", Same]:
        """Returns the next state, and scores whose maximum is the action."""
        way = self.way * (not cautious)
        searching = way == SEARCH
        scaled = scheduled * _SHORT / xp.clip(self.lengths.max(axis=0), _SHORT, _LONGEST_TRIAL)
        epsilon = xp.where(searching, xp.maximum(scheduled, self.no_signal_yet), scaled)
        # A hold starts so seldom that random actions make up epsilon of all steps.
        chance = epsilon / (epsilon + (1 + searching * (_MEAN_HOLD - 1)) * (1 - epsilon))
        starts = (self.hold < 1) & (coins < chance)
        length = 1 + searching * (xp.minimum(chance / (coins + 1e-9), _LONGEST_HOLD) // 1 - 1)
        hold = xp.where(starts, length, self.hold)
        held, novelty = xp.where(starts[:, None], noise, self.held), self.novelty
        scores = xp.where(hold[:, None] > 0, held, values)
        if novelty and not cautious:
            novelty = novelty.step(leaves, inputs, way >= GUIDED, xp)
            fresh = novelty.freshest(values > -np.inf, way == GUIDED, way == LED, xp)
            scores = xp.where(fresh, scores, -np.inf)
            strays = scores.argmax(axis=1) != values.argmax(axis=1)
            hold = xp.maximum(hold, strays)
        return self._replace(hold=hold.astype("f"), held=held.astype("f"), novelty=novelty), scores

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
        counts = xp.stack([real, reward * real, ended, real & (self.hold > 0)])
        trial = self.trial + counts.astype("f")
        over = (ended & (trial[0] >= _SHORTEST_TRIAL)) | (trial[0] >= _LONGEST_TRIAL)
        steps = self.lengths[0] + real
        lengths = xp.stack([steps * ~ended, xp.where(ended, steps, self.lengths[1])])
        signals = self.signals + (real & signal).sum(dtype="f")
        hold = xp.maximum(self.hold - 1, 0) * ~ended
        return self._replace(trial=trial, lengths=lengths, hold=hold, signals=signals), over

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
        ways = _draw_ways(uniform[1], sparse, self.novelty is not None, xp)
        return self._replace(
            trials=xp.where(hit.any(axis=1)[:, None], rows[hit.argmax(axis=1)], self.trials),
            trials_made=((self.trials_made + over.sum()) % size).astype("f"),
            arm=xp.where(over, bandit.draw_arms(self.shares, uniform[0]), self.arm),
            way=xp.where(over, ways, self.way),
            trial=self.trial * ~over[None],
        )


def _draw_ways(uniform: AnyArray, sparse: Any, counted: bool, xp: ModuleType = np) -> AnyArray:
    """Returns a way for each uniform number. `sparse` falls from 1 as rewards are seen."""
    guided = counted * _DIRECTED * sparse
    led = counted * xp.maximum(guided, _LEAST_LED)
    edges = 1 - _SEARCHES - guided - led, 1 - guided - led, 1 - led
    return xp.stack([uniform > edge for edge in edges]).sum(axis=0, dtype="i")

"""Exploration, as scores whose maximum is the action. The host and the device share all of it."""

import dataclasses
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from episodic_rl.actions import Actions, Continuous
from episodic_rl.adaptive.behaviour import Behaviour
from episodic_rl.arrays import AnyArray, Same
from episodic_rl.config import AgentConfig, QConfig, schedules
from episodic_rl.policies.q_function import StepInputs
from episodic_rl.spaces import Spec

Rule = Callable[..., AnyArray]  # a user's: from Q-values or deviations, and steps
Normal = Callable[[int, Any], Any]  # from an octave and an index, always to the same numbers
_TINY = 1e-30
_OCTAVES = 8
_COLOUR_STEPS = 1_024  # for which an env keeps to white noise, or to pink
_SEARCH_DEVIATION = 1.65  # the most that an actor can give


class Chance(NamedTuple):
    """The random numbers of one step of `N` streams.

    Attributes:
        coins: `[N]`, uniform in [0, 1).
        noise: The same, shaped like the values.
        normal: Gives `[N, numbers]` standard normal ones, for continuous actions.
        time: How many steps each stream has made.
    """

    coins: Any
    noise: Any
    normal: Normal
    time: Any


@dataclasses.dataclass(frozen=True)
class Exploration:
    """How an agent explores.

    Attributes:
        spec: That of an observation.
        rule: The user's own, if there is one.
        members: The streams of each env.
    """

    config: AgentConfig
    spec: Spec
    actions: Actions
    rule: Rule | None = None
    members: int = 1

    def scores(
        self,
        behaviour: Behaviour | None,
        inputs: StepInputs,
        values: Same,
        chance: Chance,
        steps: float | AnyArray,
        xp: ModuleType = np,
        cautious: bool = False,
    ) -> tuple[Behaviour | None, Same]:
        """Returns an adaptive agent's next state, and the scores. The `cautious` stray little."""
        coins, noise = chance.coins, chance.noise
        if isinstance(self.actions, Continuous):
            if cautious and len(coins) == self.members:  # one env has none to spare
                normal = chance.normal(0, chance.time)
            else:
                deviation = self.actions.split(values).deviation
                widest = 1 if cautious or self.rule else _SEARCH_DEVIATION / deviation
                normal = coloured(chance.normal, chance.time, widest, xp)
            return None, sampled(self.actions, values, normal, noise, self.rule, steps, xp)
        if self.rule:
            return behaviour, by_rule(values, noise, self.rule, steps, xp)
        assert isinstance(self.config, QConfig)
        envs = len(coins) // self.members
        epsilon = schedules.epsilon(self.config, steps, envs, xp, cautious).repeat(self.members)
        noise = by_rank(values, noise, xp) if cautious else noise
        if behaviour:
            return behaviour.explore(
                self.spec.leaves, inputs, values, coins, noise, epsilon, xp, cautious
            )
        return None, xp.where((coins < epsilon)[:, None], noise, values)


def by_rank(values: Same, noise: Same, xp: ModuleType = np) -> Same:
    """Draws the best two actions alike, and the `n`th after the best `n**2` times less often."""
    rank = (-values).argsort(axis=-1).argsort(axis=-1)
    return 1 / (xp.maximum(rank, 1) ** 2 * -xp.log(noise + _TINY))


def by_rule(
    values: Same, noise: Same, rule: Rule, steps: float | AnyArray, xp: ModuleType = np
) -> Same:
    """Draws from a rule's probabilities, by a race of exponential clocks."""
    chances = xp.asarray(rule(values, steps))
    if chances.shape != values.shape or (xp is np and not (chances >= 0).all()):
        raise ValueError(
            f"exploration returned {chances!r:.200} for Q-values of shape {values.shape}; it must "
            "return a probability for each. Q is -inf where an action is masked"
        )
    return chances / -xp.log(noise + _TINY)


def pink(normal: Normal, time: Any) -> Any:
    """Returns standard normal noise that drifts with `time`, by Voss's method.

    Octave `k` lasts `2**k` steps, and can be drawn again. So there is no state to save.
    """
    first, *slower = (normal(k, (time + 2**k // 2) // 2**k) for k in range(_OCTAVES))
    return sum(slower, first) / _OCTAVES**0.5


def coloured(normal: Normal, time: Any, widest: Any, xp: ModuleType = np) -> Any:
    """Gives the streams white noise, which finds quick gaits, and pink noise in turn.

    The turns whose number is a square are searches, so these grow rarer but never end. Their noise
    is pink and `widest` times as large, and moves even an agent that has learned to stay still.
    """
    white, drifting = normal(0, time), pink(normal, time)
    stream, lap = np.arange(len(white))[:, None], time // _COLOUR_STEPS
    turn = 1 + stream + lap * len(white)
    searching = xp.round(turn**0.5) ** 2 == turn
    return xp.where(searching, widest * drifting, xp.where((stream + lap) % 2, white, drifting))


def sampled(
    actions: Continuous,
    values: Same,
    normal: Same,
    noise: Same,
    rule: Rule | None,
    steps: float | AnyArray,
    xp: ModuleType = np,
) -> Same:
    """Draws from SAC's actor: numbers by its deviations or a rule's, and options by its logits."""
    given = actions.split(values)
    deviations = own = given.deviation
    if rule:
        deviations = xp.asarray(rule(own, steps))
        if deviations.shape not in ((), own.shape) or (xp is np and not (deviations >= 0).all()):
            raise ValueError(
                f"exploration returned {deviations!r:.200} for deviations of shape {own.shape}; it "
                "must return as many, or one for all, and none below 0"
            )
    gumbel = -xp.log(-xp.log(actions.split(noise).logits + _TINY))
    drawn = given._replace(mean=given.mean + deviations * normal, logits=given.logits + gumbel)
    return xp.concatenate(drawn, axis=-1)

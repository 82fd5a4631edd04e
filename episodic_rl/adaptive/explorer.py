"""The host's side of exploring: its random numbers, and an adaptive agent's `Behaviour`."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from episodic_rl.adaptive import bandit
from episodic_rl.adaptive.behaviour import Behaviour
from episodic_rl.adaptive.exploration import Chance, Exploration
from episodic_rl.adaptive.novelty import Novelty
from episodic_rl.arrays import Saved
from episodic_rl.config import MemoryConfig, QConfig
from episodic_rl.formats import archive
from episodic_rl.networks.arms import Arm, first_shares, fullest
from episodic_rl.policies.q_function import StepInputs

_OF_EACH_STREAM = "arm", "trial", "way", "lengths", "hold", "held", "recent", "row", "cell"
_ENOUGH_TRIALS = 100


class Explorer:
    """Chooses what each training stream follows, and when it acts at random.

    Args:
        exploration: The rules.
        count: The streams.
        seed: Seeds its random numbers.
        head_start: Whether the agent has weights that were learned elsewhere, or a dataset.
        arms: Those of an adaptive agent.
        shares: Each one's chance of being the best. With a head start these stand until there are
            trials enough to judge by.

    Attributes:
        cautious: Whether it keeps near its head start, as it does unless `epsilon_start` is set.
        risks_its_only_env: Whether it is cautious and has one env, with none to spare for trials.
    """

    def __init__(
        self,
        exploration: Exploration,
        count: int,
        seed: int,
        head_start: bool = False,
        arms: Sequence[Arm] = (),
        shares: np.ndarray | None = None,
    ) -> None:
        self._exploration, self._count, self._seed, self._arms = exploration, count, seed, arms
        self.rng, self._fewest_trials = np.random.default_rng(seed), _ENOUGH_TRIALS * head_start
        config, actions, members = exploration.config, exploration.actions, exploration.members
        self.cautious = head_start and getattr(config, "epsilon_start", None) is None
        self.risks_its_only_env = self.cautious and count == members
        # Apart from the behaviour, since a live agent acts in one thread and learns in another.
        self._shares = shares
        self.behaviour = (
            None
            if shares is None
            else Behaviour.first(shares, count, exploration.spec.leaves, actions, members)
        )

    @property
    def arm(self) -> np.ndarray | None:
        """What each stream follows, if not the best arm."""
        return self.behaviour.arm if self.behaviour and not self.risks_its_only_env else None

    def scores(self, inputs: StepInputs, steps: int, values: np.ndarray) -> np.ndarray:
        """Returns scores whose maximum is the action."""
        exploration, count = self._exploration, self._count
        normal = functools.partial(
            _normal, (count, getattr(exploration.actions, "size", 0)), self._seed
        )
        time = steps * exploration.members // count
        chance = Chance(self.rng.random(count), self.rng.random(values.shape), normal, time)
        cautious = self.cautious and not self._has_earned_nothing(inputs, steps)
        self.behaviour, scores = exploration.scores(
            self.behaviour, inputs, values, chance, float(steps), np, cautious
        )
        return scores

    def observe(
        self,
        inputs: StepInputs,
        reward: np.ndarray,
        real: np.ndarray,
        terminated: np.ndarray,
        ended: np.ndarray,
        steps: int,
    ) -> None:
        """Takes in what followed the actions of the `real` streams, and scores any ended trial."""
        if not self.behaviour:
            return
        self.behaviour, over = self.behaviour.observe(inputs, reward, real, terminated, ended)
        if over.any():
            members = self._exploration.members
            uniform = self.rng.random((2, self._count // members)).repeat(members, axis=1)
            behaviour = self.behaviour._replace(shares=self._shares)
            self.behaviour = behaviour.next_trials(over, steps, uniform)

    def refit(self, steps: int, agree: Callable[[np.ndarray], list[float]]) -> np.ndarray | None:
        """Returns the arms' new shares, which are the same in every process."""
        if not self.behaviour or self._shares is None:
            return None
        shares, trials = self._shares, self.behaviour.trials
        if not self.risks_its_only_env and np.count_nonzero(trials[:, 2]) >= self._fewest_trials:
            shares = np.asarray(bandit.refit(self._arms, shares, trials, steps))
        shares = np.array(agree(shares), np.float32)
        self._shares = shares / shares.sum()
        return self._shares

    def follow_fullest(self) -> np.ndarray | None:
        """Is `refit` for an agent that has no returns to go by."""
        if self.behaviour:
            self._shares = fullest(self._arms)
            arm = np.full_like(self.behaviour.arm, self._shares.argmax())
            self.behaviour = self.behaviour._replace(arm=arm)
        return self._shares

    def metrics(self) -> Saved:
        """Returns the columns that say what has been found."""
        config = self._exploration.config
        if self._shares is None or not isinstance(config, MemoryConfig):
            return {}
        return bandit.logged(config, self._arms, self._shares)

    def finding(self, reads_changes: bool) -> str | None:
        """Says which arm the policy follows, given whether a reactive one sees what changed."""
        config = self._exploration.config
        if not self.behaviour or self._shares is None or not isinstance(config, MemoryConfig):
            return None
        arm = self._arms[int(self._shares.argmax())]
        *_, end, score = self.behaviour.trials.T
        if np.allclose(self._shares, first_shares(self._arms)) and len(set(score[end > 0])) < 2:
            return "Every episode has earned the same, so nothing is known yet about memory."
        if not arm.memory and reads_changes:
            return "The policy acts on the last two observations. More memory adds nothing so far."
        if not arm.memory and config.has_memory:
            return "Memory adds nothing here so far: the policy acts on the present observation."
        given = {"action": config.use_previous_action, "reward": config.use_previous_reward}
        seen = " and ".join(name for name in given if given[name] and not arm.blind)
        inputs = f"may use the last {seen}" if seen else "does without the last action and reward"
        memory = "has memory" if config.has_memory else "has no memory"
        return f"The policy plans at gamma {arm.gamma:g}, {memory}, and {inputs}."

    def state(self) -> Saved | None:
        """Returns what `restore` needs, if the agent is adaptive."""
        if not self.behaviour:
            return None
        arrays = self.behaviour._replace(shares=self._shares)._asdict()
        if novelty := arrays.pop("novelty"):
            arrays |= novelty._asdict()
        return {name: np.array(array) for name, array in arrays.items()}

    def restore(self, saved: Saved) -> None:
        """Takes over what was found. With another number of streams, open trials are dropped."""
        if not (self.behaviour and (own := self.state())):
            return
        saved = own | saved  # a file of format 2 has no counts of tries
        if len(saved["arm"]) != len(own["arm"]):
            saved = saved | {name: own[name] for name in _OF_EACH_STREAM if name in own}
        own["trials"] = np.zeros((len(saved["trials"]), 4), np.float32)
        arrays = {name: np.array(x) for name, x in archive.like(saved, own, "behaviour").items()}
        novelty = self.behaviour.novelty and Novelty(*map(arrays.pop, Novelty._fields))
        self.behaviour, self._shares = Behaviour(**arrays, novelty=novelty), arrays["shares"]

    def _has_earned_nothing(self, inputs: StepInputs, steps: int) -> bool:
        """A head start that leads to no reward is not worth keeping near."""
        config = self._exploration.config
        if not (isinstance(config, QConfig) and self.behaviour and self.behaviour.no_signal_yet):
            return False
        return steps > config.epsilon_steps and bool((inputs.prev_reward <= 0).all())


@functools.lru_cache(32)  # pink noise asks for its slow octaves again and again
def _normal(shape: tuple[int, int], *seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape)

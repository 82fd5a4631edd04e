"""What the loop asks of a learner, and what a learner is built from."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, TypeVar

from gymnasium import spaces

from episodic_rl.actions import Actions, mask_space
from episodic_rl.adaptive.exploration import Exploration, Rule
from episodic_rl.adaptive.explorer import Explorer
from episodic_rl.arrays import Saved
from episodic_rl.buffers.base import Buffer
from episodic_rl.config import AgentConfig
from episodic_rl.datasets.dataset import Dataset
from episodic_rl.errors import CapacityError
from episodic_rl.policies.q_function import QFunction
from episodic_rl.spaces import Spec
from episodic_rl.training.progress import EXPLORATION, REPLAY, RunState, seed_for
from episodic_rl.training.recipe import Changes

Parts = Mapping[str, object]  # the user's own code, by the names of the arguments that take it
AnyBuffer = TypeVar("AnyBuffer", bound=Buffer)


class Processes(NamedTuple):
    """The processes that learn together. `agree` returns the largest value that any gives."""

    index: int = 0  # type: ignore[assignment]
    size: int = 1
    agree: Callable[[Any], Any] = lambda value: value


class Learner(Protocol):
    """Owns a network, its replay and its updates.

    Attributes:
        remedy: How a user gets more updates from the same steps.
        needs_env: Whether it is of no use without one.
    """

    remedy: str
    needs_env: bool

    def __init__(self, setup: "Setup", origin: "Origin") -> None: ...

    @staticmethod
    def actions_for(config: Any, space: spaces.Space, masked: bool) -> Actions:
        """Returns the form of a new network's actions, or refuses the space."""

    @staticmethod
    def processes(config: Any, lent: bool) -> Processes:
        """Returns those that learn together. The env may be one that the user has `lent`."""

    @staticmethod
    def saved_config(policy: Saved, parts: Parts) -> AgentConfig:
        """Returns a saved policy's settings, as this machine can run them."""

    @staticmethod
    def saved_q(policy: Saved, parts: Parts) -> QFunction:
        """Returns a saved policy's network."""

    @property
    def buffer(self) -> Buffer:
        """Replay."""

    @property
    def device(self) -> object:
        """Where it learns. It prints as a name."""

    @property
    def acting(self) -> QFunction:
        """What the training envs act with."""

    @property
    def explorer(self) -> Explorer:
        """How they explore."""

    @property
    def starts_from_data(self) -> bool:
        """Whether it has a dataset, and weights that no other agent has trained."""

    def learn(self, progress: RunState, offline: bool = False) -> float:
        """Runs and counts one round of updates. Returns the env steps until the next is due."""

    def is_outgrown(self, longest: int) -> bool:
        """Whether replay was laid out for shorter episodes than one of `longest` steps."""

    def finding(self) -> str | None:
        """Says what it has found out about the task, if it adapts."""

    def forget_replay(self) -> None:
        """Drops any copy of replay, which has been changed by other means than collecting."""

    def check(self) -> None:
        """Waits for any update in flight, and raises `DivergedError` if it diverged."""

    def agree(self, value: int) -> int:
        """Is `Processes.agree`, once it is safe to call."""

    def snapshot(self) -> QFunction:
        """Returns a frozen copy of the network to evaluate."""

    def state(self) -> Saved:
        """Returns all that it holds but replay."""

    def replay_state(self) -> Saved:
        """Returns a file's `buffer` section, and any `dataset`."""

    def replay_was_copied(self) -> None:
        """Works out whatever else it keeps with steps that have come from another buffer."""

    def validate(self) -> dict[str, float]:
        """Returns metrics of held-out episodes, if it has any."""

    def restore(self, saved: Saved, with_replay: bool) -> None:
        """Takes over what `state` returned. If there was replay, `buffer` already has it."""


@dataclasses.dataclass(frozen=True)
class Origin:
    """What a run starts from, if not from nothing.

    Attributes:
        saved: A file's sections, to go on from.
        policy: The `policy` section whose network it has: that file's, or another agent's.
        changes: What has to happen to that file's contents.
        dataset: Episodes to keep beside replay.
        holds_out: Whether some of those are only for metrics.
        network: The user's own torch module.
    """

    saved: Saved | None = None
    policy: Saved | None = None
    changes: Changes = Changes()
    dataset: Dataset | None = None
    holds_out: bool = False
    network: object = None


@dataclasses.dataclass(frozen=True)
class Setup:
    """What is known of a run once its envs are open.

    Attributes:
        spaces: Of one observation and one action.
        streams: How many write to replay.
        members: How many of those each env has.
        online: Whether any do. An agent that only has a dataset needs no replay.
        masked: Whether the envs give action masks.
        compute_reward: That of an env with goals.
        simulated: Whether a live agent has learned in a simulator, which is a head start.
    """

    config: AgentConfig
    spaces: tuple[spaces.Space, spaces.Space]
    actions: Actions
    episode_limit: int | None
    streams: int
    members: int
    online: bool
    masked: bool
    seed: int
    processes: Processes
    compute_reward: Callable[[Any, Any], Any] | None = None
    simulated: bool = False

    def explorer(self, rule: Rule | None = None, **adaptive: Any) -> Explorer:
        """Returns one for these streams, which follows any `rule` of the user's."""
        seed = seed_for(self.seed, EXPLORATION, self.processes.index)
        exploration = Exploration(
            self.config, Spec(self.spaces[0]), self.actions, rule, self.members
        )
        return Explorer(exploration, self.streams, seed, **adaptive)

    def buffer(
        self, kind: Callable[..., AnyBuffer], capacity: int, **arguments: object
    ) -> AnyBuffer:
        """Returns replay for these envs, which holds actions in their stored form."""
        config, count = self.config, self.actions.options
        try:
            buffer = kind(
                capacity,
                self.spaces[0],
                self.actions.stored,
                num_envs=self.streams,
                prioritized=config.prioritized,
                alpha=config.priority_alpha,
                extras={"action_mask": mask_space(count)} if self.masked else None,
                seed=seed_for(self.seed, REPLAY, self.processes.index),
                **arguments,
            )
        except CapacityError as error:
            raise error.naming("buffer_size") from None
        buffer.decoder = self.actions
        return buffer

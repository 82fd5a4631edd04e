"""What the three buffers share: checked writes, priorities, saving and loading."""

import abc
import numbers
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from episodic_rl import archive
from episodic_rl.buffers.priorities import ITEM_BYTES, Priorities
from episodic_rl.buffers.store import Store, check_fits, slot_bytes
from episodic_rl.errors import ArchiveError
from episodic_rl.spaces import Leaf, Spec, describe, rebuild

_LARGEST = float(np.finfo(np.float32).max)
_REWARD = Leaf(spaces.Box(-np.inf, np.inf, (), np.float32), ())
_FLAG = Leaf(spaces.Discrete(2), ())
_INTEGERS = (int, np.integer)
_BOOLS = (bool, np.bool_)
_REALS = (float, np.float64, np.float32, int, np.int64, np.int32)


class Buffer(abc.ABC):
    """A step store behind checks. A subclass decides what is drawable and how it is read."""

    def __init__(
        self,
        capacity: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        *,
        num_envs: int,
        prioritized: bool,
        alpha: float,
        extras: Mapping[str, spaces.Space] | None,
        seed: int | None,
        least_share: int,
        index_bytes: float,
    ) -> None:
        self.capacity = whole("capacity", capacity, 1)
        self.num_envs = whole("num_envs", num_envs, 1)
        self.alpha = fraction("alpha", alpha)
        self.observation_space, self.action_space = observation_space, action_space
        if capacity // num_envs < least_share:
            raise ValueError(
                f"capacity={capacity} gives each of {num_envs} envs {capacity // num_envs} "
                f"observations, but one sample needs {least_share}; raise capacity to at least "
                f"{least_share * num_envs}"
            )
        self._obs = Spec(observation_space, "observation_space")
        self._action = Spec(action_space, "action_space")
        self._extras = Spec(spaces.Dict(list((extras or {}).items())), "extras")
        each = slot_bytes(self._obs, self._extras, self._action) + index_bytes
        check_fits(self.capacity, each + ITEM_BYTES * bool(prioritized))
        share = self.capacity // self.num_envs
        self._store = Store(self.num_envs, share, [self._obs, self._extras], self._action)
        self._no_action = [0] * len(self._action.leaves)
        self._priorities = Priorities(self._store.size, self.alpha) if prioritized else None
        self._rng = np.random.default_rng(seed)

    def __len__(self) -> int:
        """The number of steps that are held."""
        return self._store.steps

    @property
    def prioritized(self) -> bool:
        """Whether sampling follows priorities."""
        return self._priorities is not None

    @property
    def nbytes(self) -> int:
        """The memory that the buffer takes once it is full."""
        tree = self._priorities.nbytes if self._priorities else 0
        return sum(column.nbytes for column in self._store.columns) + self._index_bytes() + tree

    def start(self, obs: Any, *, env: int = 0, extras: Mapping[str, Any] | None = None) -> None:
        """Opens an episode, after `env.reset()`. One that is still open is closed as truncated."""
        self._start(self._env(env), self._observed(obs, extras, "obs"))

    def add(
        self,
        action: Any,
        next_obs: Any,
        reward: Any,
        terminated: Any,
        truncated: Any,
        *,
        env: int = 0,
        extras: Mapping[str, Any] | None = None,
    ) -> None:
        """Copies in one step: the action, then what `env.step` returned for it.

        Args:
            action: An element of `action_space`.
            next_obs: The observation that followed; at an episode's end, the true final one.
            reward: A finite number.
            terminated: Whether the task ended. Nothing is bootstrapped past it.
            truncated: Whether the episode was cut short.
            env: Which env the step came from.
            extras: What to keep beside `next_obs`, if the buffer was built with `extras=`.
        """
        self._add(*self._checked(action, next_obs, reward, terminated, truncated, env, extras))

    def add_episode(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        terminated: Any,
        *,
        env: int = 0,
        extras: Mapping[str, Any] | None = None,
    ) -> None:
        """Copies in `T + 1` observations, `T` actions and `T` rewards, and closes the episode.

        It ends as terminated if the one flag is true, and otherwise as truncated.
        """
        env = self._env(env)
        if np.ndim(reward) != 1 or not len(reward):
            raise ValueError(
                f"reward has shape {np.shape(reward)}; pass one for each of T > 0 steps"
            )
        steps = len(reward)
        rewards = _rewards(reward, (steps,))
        observed = self._observed(obs, extras, "obs", (steps + 1,))
        actions = self._action.check(action, "action", True, (steps,))
        terminated = bool(_FLAG.check(terminated, "terminated", True))
        self._close(env)
        self._store.append_episode(env, observed, actions, rewards, terminated)
        self._index_episode(env, steps)

    def can_sample(self, batch_size: int = 1) -> bool:
        """Whether at least `batch_size` different items can be drawn."""
        return self._drawable() >= batch_size

    @abc.abstractmethod
    def sample(self, batch_size: int, *, beta: float = 0.4, replace: bool = True) -> Any:
        """Draws a batch of fresh arrays."""

    def update_priorities(self, id: Any, errors: Any) -> None:
        """Sets priorities from absolute errors. Items evicted since they were drawn are ignored.

        Args:
            id: `batch.id`.
            errors: One absolute error for each entry of `id`. Masked entries are ignored.
        """
        if self._priorities is None:
            raise ValueError("this buffer has no priorities; build it with prioritized=True")
        id, errors = np.asarray(id), np.asarray(errors, np.float64)
        if id.dtype.kind not in "iu" or errors.shape != id.shape:
            raise ValueError(
                f"errors has shape {errors.shape} and id is {id.dtype}{list(id.shape)}; "
                "pass batch.id, and one error for each of its entries"
            )
        id, errors = id.astype(np.int64, copy=False).ravel(), errors.ravel()
        if np.count_nonzero(real := id > 0) < len(id):
            id, errors = id[real], errors[real]
        if not len(id):
            return
        # On so few numbers, argmin and argmax are quicker than min and max.
        if not 0 <= errors.item(errors.argmin()) <= errors.item(errors.argmax()) <= _LARGEST:
            raise ValueError(
                f"errors run from {errors.min()} to {errors.max()}, but a priority must be finite "
                "and not negative; pass absolute errors, and check the loss for NaN"
            )
        self._priorities.update(*self._item_errors(id, errors))

    def clear(self) -> None:
        """Forgets every step, open episodes included."""
        self._store.clear()
        if self._priorities:
            self._priorities.clear()

    def save(self, path: archive.PathLike) -> None:
        """Writes the contents, priorities and random state to one file, atomically."""
        archive.write(path, {"buffer": self._state()})

    @classmethod
    def load(cls, path: archive.PathLike) -> Self:
        """Returns the buffer in a file. It draws what the saved one would have drawn next."""
        with archive.reading(path, "buffer") as saved:
            if "buffer" not in saved:
                raise ArchiveError("holds no buffer; load it as an agent or a policy")
            return cls._from_state(saved["buffer"])

    def _env(self, env: int) -> int:
        if not (isinstance(env, _INTEGERS) and 0 <= env < self.num_envs):
            raise ValueError(f"env is {env!r}, but num_envs={self.num_envs}; count envs from 0")
        return int(env)

    def _observed(
        self, obs: Any, extras: Any, name: str, lead: tuple[int, ...] = (), env: int | None = None
    ) -> list[Any]:
        """Returns the checked leaves. `env` is given if they continue that env's episode."""
        observed = self._obs.check(obs, name, False, lead)
        if extras or self._extras.leaves:
            if set(extras or ()) != set(self._extras.space):
                raise ValueError(
                    f"extras has {sorted(extras or ())}, but the buffer was built with extras for "
                    f"{sorted(self._extras.space)}; pass exactly those with every observation"
                )
            observed += self._extras.check(extras, "extras", False, lead)
        return observed

    def _checked(
        self,
        action: Any,
        next_obs: Any,
        reward: Any,
        terminated: Any,
        truncated: Any,
        env: int,
        extras: Any,
    ) -> tuple[int, list[Any], list[Any], float, bool, bool]:
        """Returns the arguments of `_add`. Common types skip NumPy, which would triple the cost."""
        if type(env) is not int or not 0 <= env < self.num_envs:
            env = self._env(env)
        if not self._store.open[env]:
            raise RuntimeError(f"env {env} has no open episode; call start(obs) after each reset")
        if type(reward) not in _REALS or not -_LARGEST <= reward <= _LARGEST:
            reward = _rewards(reward, ())
        if type(terminated) not in _BOOLS or type(truncated) not in _BOOLS:
            terminated = bool(_FLAG.check(terminated, "terminated", True))
            truncated = bool(_FLAG.check(truncated, "truncated", True))
        observed = self._observed(next_obs, extras, "next_obs", (), env)
        actions = self._action.check(action, "action", True)
        return env, observed, actions, reward, terminated, truncated

    def _start(self, env: int, observed: list[Any]) -> None:
        self._close(env)
        self._index(env, self._store.append(env, observed, self._no_action, 0.0, False))

    def _add(
        self,
        env: int,
        observed: list[Any],
        actions: list[Any],
        reward: float,
        terminated: bool,
        truncated: bool,
    ) -> None:
        self._index(env, self._store.append(env, observed, actions, reward, terminated))
        if terminated or truncated:
            self._close(env)

    def _close(self, env: int) -> None:
        self._store.open[env] = 0

    def _check_draw(self, batch_size: int, beta: float, replace: bool) -> None:
        whole("batch_size", batch_size, 1)
        fraction("beta", beta)
        if (drawable := self._drawable()) < (1 if replace else batch_size):
            raise ValueError(
                f"cannot sample {batch_size}: the buffer has {drawable} drawable items in its "
                f"{len(self)} steps; add more, and wait for can_sample({batch_size})"
            )

    def _split(self, observed: list[np.ndarray]) -> tuple[Any, dict[str, Any]]:
        """Nests what was read from the observed columns as `obs` and `extras`."""
        count = len(self._obs.leaves)
        extras = self._extras.unflatten(observed[count:]) if self._extras.leaves else {}
        return self._obs.unflatten(observed), extras

    def _state(self) -> dict[str, Any]:
        self._drawable()  # settles any lazy bookkeeping
        shared = {"capacity": self.capacity, "num_envs": self.num_envs, "alpha": self.alpha}
        return {
            "class": type(self).__name__,
            "spaces": [
                describe(space)
                for space in (self.observation_space, self.action_space, self._extras.space)
            ],
            "arguments": {**shared, "prioritized": self.prioritized, **self._arguments()},
            "rng": self._rng.bit_generator.state,
            "store": self._store.state(),
            "priorities": self._priorities and self._priorities.state(),
        }

    @classmethod
    def _from_state(cls, state: Mapping[str, Any]) -> Self:
        if state["class"] != cls.__name__:
            raise ArchiveError(f"holds a {state['class']}; load it with {state['class']}.load")
        arguments, store = state["arguments"], state["store"]
        try:
            rings = len(store["written"]), store["share"]
            if (arguments["num_envs"], arguments["capacity"] // len(store["written"])) != rings:
                raise ValueError("capacity and num_envs are not those of its contents")
            obs, action, extras = map(rebuild, state["spaces"])
            named: Any = {"observation_space": obs, "action_space": action, "extras": extras}
            buffer = cls(**named, **arguments)
            buffer._restore(state)
        except ArchiveError:
            raise
        except MemoryError as error:
            raise ArchiveError(f"is corrupt, or too large for this machine: {error}") from None
        except (ValueError, ArithmeticError, AssertionError) as error:  # Gymnasium asserts
            raise ArchiveError(f"is corrupt: its buffer is not valid ({error})") from error
        return buffer

    def _restore(self, state: Mapping[str, Any]) -> None:
        self._rng.bit_generator.state = state["rng"]
        self._store.restore(state["store"])
        if self._priorities:
            self._priorities.restore(state["priorities"])

    @abc.abstractmethod
    def _arguments(self) -> dict[str, Any]:
        """The subclass's own constructor arguments."""

    @abc.abstractmethod
    def _index_bytes(self) -> int:
        """The size of the arrays in which the subclass tracks what is drawable."""

    @abc.abstractmethod
    def _index(self, env: int, slot: int) -> None:
        """Takes note of one new observation."""

    @abc.abstractmethod
    def _index_episode(self, env: int, steps: int) -> None:
        """Takes note of a whole new episode."""

    @abc.abstractmethod
    def _drawable(self) -> int:
        """Brings the bookkeeping up to date and counts the drawable items."""

    @abc.abstractmethod
    def _item_errors(self, id: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turns handles and their errors into the tree's live leaves and their errors."""


def whole(name: str, value: Any, least: int) -> int:
    """Returns an argument that must be an integer of at least `least`."""
    if not isinstance(value, _INTEGERS) or value < least:
        raise ValueError(f"{name} is {value!r}; it must be an integer of at least {least}")
    return int(value)


def fraction(name: str, value: Any) -> float:
    """Returns an argument that must lie between 0 and 1."""
    if not (type(value) is float or isinstance(value, numbers.Real)) or not 0 <= float(value) <= 1:
        raise ValueError(f"{name} is {value!r}; it must be a number from 0 to 1")
    return float(value)


def _rewards(reward: Any, shape: tuple[int, ...]) -> Any:
    array = _REWARD.check(reward, "reward", False, shape)
    if not (finite := np.isfinite(array)).all():
        raise ValueError(
            f"reward is {array[~finite].flat[0]}, but it must be finite; check the env"
        )
    return array

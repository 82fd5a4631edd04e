"""An env's actions in the three forms that networks take: joint, factored and continuous.

Replay and the networks hold an action in its *stored* form. A network gives `count` values at each
step, and `best` turns those into a stored action. Whatever takes `xp` works in NumPy and in JAX.
"""

import abc
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium import spaces

from episodic_rl.arrays import Nested
from episodic_rl.errors import notify
from episodic_rl.spaces import Leaf

_MOST_JOINT = 4096
_SENSIBLE_JOINT = 256
_DISCRETE = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Actions(abc.ABC):
    """What the three forms share.

    Attributes:
        space: The env's.
        stored: The space of one stored action.
        count: How many values a network gives.
    """

    stored: Any
    count: int

    def __init__(self, space: spaces.Space) -> None:
        self.space, self.leaf = space, Leaf(space, ())

    def blank(self, *lead: int) -> np.ndarray:
        """Returns stored actions of zero."""
        return np.zeros(lead + self.stored.shape, self.stored.dtype)

    @abc.abstractmethod
    def best(self, values: Any, xp: ModuleType = np) -> Any:
        """Maps `[..., count]` values to stored actions."""

    @abc.abstractmethod
    def decode(self, stored: Any, xp: ModuleType = np) -> Any:
        """Returns the env's actions."""

    @abc.abstractmethod
    def encode(self, actions: Any, xp: ModuleType = np) -> Any:
        """Inverts `decode`, for `[N, ...]` actions."""

    @abc.abstractmethod
    def features(self, stored: Any) -> Any:
        """Returns stored actions as `float32` vectors. A discrete one of -1 gives zeros."""

    @abc.abstractmethod
    def mask(self, allowed: Nested, xp: ModuleType = np, end_to_end: bool = False) -> Any:
        """Reads an action mask as `[count]` booleans.

        Args:
            allowed: A flag for each action, flat or shaped like a grid of them. Or the flags of
                each part, in a sequence or laid end to end.
            xp: NumPy, or `jax.numpy` for a mask that is being traced.
            end_to_end: Whether its source says that a flat mask is by part.
        """

    def q_values(self, values: Any) -> Any:
        """Returns those of a network's values that are Q-values."""
        return values

    def leaves_a_choice(self, allowed: np.ndarray) -> bool:
        """Whether each row of `[N, count]` flags allows some action."""
        return bool((self.features(self.best(allowed)) <= allowed).all())


Choose = Callable[[spaces.Space, bool], Actions]  # from a space, and whether it is masked


class _Discrete(Actions):
    def __init__(self, space: spaces.Space) -> None:
        if not isinstance(space, _DISCRETE):
            raise ValueError(
                f"Q-learning needs Discrete, MultiDiscrete or MultiBinary actions, but the action "
                f"space is {space}; for a Box use RecurrentSAC, or discretise it, e.g. with "
                "gymnasium.wrappers.DiscretizeAction"
            )
        super().__init__(space)
        self.sizes = [int(n) + 1 for n in (self.leaf.high - self.leaf.low).flat]
        self._starts = np.cumsum([0, *self.sizes[:-1]])

    def _from_digits(self, digits: Any) -> Any:
        lead, low = digits.shape[:-1], self.leaf.low
        actions = digits.reshape(lead + low.shape) + low.reshape((1,) * len(lead) + low.shape)
        return actions.astype(self.leaf.dtype) if isinstance(actions, np.ndarray) else actions

    def _to_digits(self, actions: Any) -> Any:
        low = self.leaf.low.reshape(1, -1).astype(np.int32)
        return actions.reshape(-1, len(self.sizes)).astype(np.int32) - low

    def _flags(self, allowed: Nested, xp: ModuleType) -> tuple[Any, bool]:
        """Returns a mask as one vector, and whether it came as a sequence of the parts' flags."""
        listed = isinstance(allowed, tuple | list) or np.ndim(allowed) > 0
        by_part = listed and len(allowed) == len(self.sizes)
        by_part = by_part and list(map(np.size, allowed)) == self.sizes
        try:
            flags = xp.concatenate(
                [xp.asarray(x).ravel() for x in (allowed if by_part else [allowed])]
            )
        except ValueError:
            flags = np.zeros(0)
        if xp is np and flags.dtype != bool:
            _check_flags(flags)
        return flags.astype(bool), by_part


class Joint(_Discrete):
    """Every combination of the parts has a number, from 0, and a value of its own."""

    def __init__(self, space: spaces.Space) -> None:
        super().__init__(space)
        self.count = math.prod(self.sizes)
        if len(self.sizes) > 1 and self.count > _MOST_JOINT:
            raise ValueError(
                f"{space} has {self.count:,} combinations, too many to enumerate (at most "
                f"{_MOST_JOINT:,}); use RecurrentDQN, which values each part by itself"
            )
        self.stored = spaces.Discrete(self.count, dtype=np.int32)
        self._digits = np.stack(np.unravel_index(np.arange(self.count), self.sizes), axis=1)
        self._table = self._from_digits(self._digits)

    def best(self, values: Any, xp: ModuleType = np) -> Any:
        return values.argmax(axis=-1).astype(np.int32)

    def decode(self, stored: Any, xp: ModuleType = np) -> Any:
        return self._table.take(stored, axis=0) if xp is np else xp.asarray(self._table)[stored]

    def encode(self, actions: Any, xp: ModuleType = np) -> Any:
        strides = (self.count // np.cumprod(self.sizes)).astype(np.int32)[None]
        return (self._to_digits(actions) * strides).sum(axis=1, dtype=np.int32)

    def features(self, stored: Any) -> Any:
        numbers = np.arange(self.count, dtype=np.int32).reshape((1,) * stored.ndim + (-1,))
        return (stored[..., None] == numbers).astype(np.float32)

    def mask(self, allowed: Nested, xp: ModuleType = np, end_to_end: bool = False) -> Any:
        (flags, by_part), sizes, several = self._flags(allowed, xp), self.sizes, len(self.sizes) > 1
        if not by_part and len(flags) > self.count and np.shape(allowed)[1:] == (self.count,):
            flags = flags[-self.count :]  # frames were stacked, and their masks with them
        joint, split = len(flags) == self.count, several and len(flags) == sum(sizes)
        if not (joint or split):
            parts = f", or for each value of each component ({sizes})" if several else ""
            raise ValueError(
                f"action_mask is {allowed!r:.80}, but there are {self.count} actions; give a flag "
                f"for each{parts}, or set use_action_mask=False"
            )
        if joint and split and not (end_to_end or (by_part and isinstance(allowed, tuple | list))):
            reading = "a row for each component" if by_part else "a flag for each combination"
            notify(
                f"an action_mask of {self.count} flags fits the components {sizes} in two ways, "
                f"and is read as {reading}; a tuple with each component's flags leaves no doubt"
            )
        if split and (by_part or end_to_end or not joint):
            return flags[self._digits + self._starts].all(axis=1)
        return flags


class Factored(_Discrete):
    """Each part is numbered from 0. Their values lie end to end, and one of each adds up to Q."""

    def __init__(self, space: spaces.Space) -> None:
        super().__init__(space)
        self.count, self.stored = sum(self.sizes), spaces.MultiDiscrete(self.sizes, np.int32)
        self.part = np.repeat(np.arange(len(self.sizes)), self.sizes)  # of each value
        places = np.arange(max(self.sizes))  # a shorter part is padded with its first value
        self._columns = self._starts[:, None] + places * (places < np.c_[self.sizes])

    def best(self, values: Any, xp: ModuleType = np) -> Any:
        return xp.take(values, self._columns, axis=-1).argmax(axis=-1).astype(np.int32)

    def decode(self, stored: Any, xp: ModuleType = np) -> Any:
        return self._from_digits(stored)

    def encode(self, actions: Any, xp: ModuleType = np) -> Any:
        return self._to_digits(actions)

    def features(self, stored: Any) -> Any:
        numbers = np.int32(np.arange(self.count) - self._starts[self.part])
        chosen = stored.take(self.part, axis=-1)
        return (chosen == np.reshape(numbers, (1,) * (stored.ndim - 1) + (-1,))).astype(np.float32)

    def mask(self, allowed: Nested, xp: ModuleType = np, end_to_end: bool = False) -> Any:
        flags, _ = self._flags(allowed, xp)
        if len(flags) != self.count:
            raise ValueError(
                f"action_mask is {allowed!r:.80}, but so many combinations are masked by part; "
                f"give a flag for each value of each component ({self.sizes}), or set "
                "use_action_mask=False"
            )
        return flags


class Continuous(Actions):
    """A Box, stored as `size` numbers from -1 to 1.

    A network gives the mean and the deviation of a Gaussian whose tanh is the action, and then the
    Q-value of the mean's action.
    """

    def __init__(self, space: spaces.Space) -> None:
        if not (isinstance(space, spaces.Box) and space.dtype.kind == "f" and space.low.size):
            raise ValueError(
                f"RecurrentSAC needs a Box of floats, but the action space is {space}; for "
                "Discrete, MultiDiscrete or MultiBinary actions use RecurrentDQN"
            )
        if not (np.abs([space.low, space.high]) < np.float32(1e30)).all():
            raise ValueError(
                f"the action space is {space}, which is unbounded, so there is no range to "
                "explore; give the Box finite bounds that cover the actions that make sense"
            )
        super().__init__(space)
        self.size = space.low.size
        self.count, self.stored = 2 * self.size + 1, spaces.Box(-1, 1, (self.size,), np.float32)
        self._bounds = np.array([space.low, space.high], np.float64).reshape(2, 1, -1)
        near = self._bounds.astype(np.float32)  # for JAX, rounded inwards
        outside = np.sign(near - self._bounds) == np.reshape([-1, 1], (2, 1, 1))
        self._near = np.where(outside, np.nextafter(near, near[::-1]), near)

    def best(self, values: Any, xp: ModuleType = np) -> Any:
        return xp.tanh(values[..., : self.size]).astype(np.float32)

    def decode(self, stored: Any, xp: ModuleType = np) -> Any:
        low, high = self._bounds if xp is np else self._near
        scaled = (low + high) / 2 + (high - low) / 2 * stored.reshape(-1, self.size)
        actions = xp.minimum(xp.maximum(scaled, low), high).reshape(
            stored.shape[:-1] + self.leaf.shape
        )
        return actions.astype(self.leaf.dtype) if xp is np else actions

    def encode(self, actions: Any, xp: ModuleType = np) -> Any:
        low, high = self._bounds if xp is np else self._near
        half = np.where(high > low, (high - low) / 2, np.inf).astype(low.dtype)
        scaled = (actions.reshape(-1, self.size) - (low + high) / 2) / half
        return xp.clip(scaled, -1, 1).astype(np.float32)

    def features(self, stored: Any) -> Any:
        return stored

    def mask(self, allowed: Nested, xp: ModuleType = np, end_to_end: bool = False) -> Any:
        raise ValueError("continuous actions cannot be masked; leave out action_mask")

    def q_values(self, values: Any) -> Any:
        return values[..., -1:]


def discrete(space: spaces.Space, masked: bool = False) -> Joint | Factored:
    """Returns the form that suits a new Q-network.

    A pair, such as a board's row and column, seldom factors. Nor does a mask by combination.
    """
    factored = Factored(space)
    parts, count = len(factored.sizes), math.prod(factored.sizes)
    most = _MOST_JOINT if masked or parts == 2 else _SENSIBLE_JOINT
    return factored if parts > 1 and count > most else Joint(space)


def actions_of(space: spaces.Space, factored: bool | None = None) -> Actions:
    """Returns the form that a file recorded, or else one that reads any mask that it could."""
    if isinstance(space, spaces.Box):
        return Continuous(space)
    if factored is None:
        return discrete(space, masked=True)
    return Factored(space) if factored else Joint(space)


def mask_space(count: int) -> spaces.Box:
    """Returns the space of what `Actions.mask` gives."""
    return spaces.Box(0, 1, (count,), np.bool_)  # type: ignore[arg-type]


def _check_flags(flags: np.ndarray) -> None:
    if flags.dtype.kind not in "iuf" or not ((flags == 0) | (flags == 1)).all():
        remedy = "give 1 where an action is allowed and 0 where not, and neither indices nor logits"
        if flags.dtype.kind not in "iuf" or not (flags >= 0).all():
            raise ValueError(f"action_mask holds {flags!r:.80}; {remedy}")
        notify(f"action_mask holds numbers other than 0 and 1, which count as allowed; {remedy}")

"""Gymnasium spaces as flat lists of array specs, with the checks that guard every write."""

import math
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium import spaces

from episodic_rl.arrays import Nested, Saved
from episodic_rl.errors import notify

_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_INTEGERS = (int, np.int64, np.int32)
MAX_ACTIONS = 4096


class Leaf:
    """One array of a possibly nested space.

    Attributes:
        keys: The way to this array through Dict keys and Tuple positions.
        low: The smallest allowed value, per entry.
        high: The largest allowed value, per entry.
        categorical: Whether the values are codes, which must lie within the bounds.
    """

    def __init__(self, space: Any, keys: tuple[str | int, ...]) -> None:
        self.space, self.keys = space, keys
        self.batch_advice = "pass one, or use VectorWriter for a batch"
        self.shape: tuple[int, ...] = tuple(space.shape)
        self.dtype = np.dtype(space.dtype)
        self.categorical = not isinstance(space, spaces.Box)
        if isinstance(space, spaces.Box):
            low, high = space.low, space.high
        elif isinstance(space, spaces.MultiBinary):
            low, high = np.zeros(self.shape, int), np.ones(self.shape, int)
        else:
            count = space.n if isinstance(space, spaces.Discrete) else space.nvec
            low, high = space.start, space.start + (count - 1)
        self.low, self.high = np.asarray(low), np.asarray(high)
        scalar = isinstance(space, spaces.Discrete)
        self._choices = range(int(low), int(high) + 1) if scalar else range(0)

    def check(self, value: Nested, name: str, bounded: bool, lead: tuple[int, ...] = ()) -> Any:
        """Returns `value` in this leaf's dtype, or raises if that would change its meaning.

        Args:
            value: Nestedthing that NumPy can read as an array of shape `lead + self.shape`.
            name: What to call the value in an error.
            bounded: Whether a Box's bounds are enforced too. Codes always are.
            lead: Leading batch axes.
        """
        kind = type(value)
        if kind is np.ndarray:
            exact = value.dtype == self.dtype and value.shape == lead + self.shape
            if exact and not (bounded or self.categorical):
                return value
        elif kind in _INTEGERS and int(value) in self._choices and not lead:
            return value
        return self._convert(value, name + "".join(f"[{k!r}]" for k in self.keys), bounded, lead)

    def _convert(
        self, value: Nested, name: str, bounded: bool, lead: tuple[int, ...]
    ) -> np.ndarray:
        try:
            given = np.asarray(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise ValueError(f"{name} is not an array of numbers ({error})") from None
        if given.dtype.kind not in "biuf":
            raise ValueError(f"{name} is {value!r:.80}, but {self.space} holds numbers that fit it")
        if given.shape != lead + self.shape:
            batch = given.ndim > len(lead + self.shape)
            raise ValueError(
                f"{name} has shape {given.shape}, but {self.space} needs {lead + self.shape}; "
                + (self.batch_advice if batch else "fix it or the space")
            )
        array = given
        if given.dtype != self.dtype:
            with np.errstate(invalid="ignore", over="ignore"):
                array = given.astype(self.dtype)
            exact = self.dtype.kind != "f"
            changed = array != given if exact else np.isinf(array) != np.isinf(given)
            if changed.any():
                raise ValueError(
                    f"{name} holds {given[changed].flat[0]}, which does not fit the {self.dtype} "
                    f"of {self.space}; pass {'integers' if exact else 'values'} in its range"
                )
        if bounded or self.categorical:
            inside = (array >= self.low) & (array <= self.high)
            if not inside.all():
                raise ValueError(
                    f"{name} holds {array[~inside].flat[0]}, which is outside {self.space}; "
                    "keep it within the space, or widen the space"
                )
        return array


class Spec:
    """A space as an ordered list of leaves, and the way between that list and nested values."""

    def __init__(self, space: spaces.Space, name: str = "space") -> None:
        self.space: Any = space
        self.leaves = list(_leaves(space, (), name))
        self.nested = not isinstance(space, _ARRAY_SPACES)

    def flatten(self, value: Nested, name: str = "value") -> list[Any]:
        """Returns the arrays of a nested value, unchecked. Keys outside the space are ignored."""
        if not self.nested:
            return [value]
        parts = []
        for leaf in self.leaves:
            part = value
            try:
                for key in leaf.keys:
                    part = part[key]
            except (KeyError, IndexError, TypeError):
                raise ValueError(
                    f"{name} has no entry {list(leaf.keys)}; it must be nested like {self.space}"
                ) from None
            parts.append(part)
        return parts

    def check(
        self, value: Nested, name: str, bounded: bool = False, lead: tuple[int, ...] = ()
    ) -> list[Any]:
        """Flattens a value and checks each of its arrays. See `Leaf.check`."""
        if not self.nested:
            return [self.leaves[0].check(value, name, bounded, lead)]
        if isinstance(self.space, spaces.Tuple) and np.iterable(value):
            count = len(list(value))
            if count > len(self.space):
                raise ValueError(f"{name} has {count} entries; it must be like {self.space}")
        parts = zip(self.leaves, self.flatten(value, name))
        return [leaf.check(part, name, bounded, lead) for leaf, part in parts]

    def unflatten(self, parts: Sequence[Any]) -> Nested:
        """Nests a list of arrays like the space."""
        return _nest(self.space, iter(parts)) if self.nested else parts[0]

    def matches(self, other: "Spec") -> bool:
        """Whether both have like leaves in one order. A Box's bounds do not count."""
        return len(self.leaves) == len(other.leaves) and all(
            (a.keys, a.dtype, a.categorical) == (b.keys, b.dtype, b.categorical)
            and a.shape == b.shape
            and not (a.categorical and ((a.low != b.low) | (a.high != b.high)).any())
            for a, b in zip(self.leaves, other.leaves)
        )

    def zeros(self, *lead: int) -> list[np.ndarray]:
        """Returns one array of zeros for each leaf, with the given leading axes."""
        return [np.zeros(lead + leaf.shape, leaf.dtype) for leaf in self.leaves]


class Actions:
    """Numbers the actions of a Discrete or MultiDiscrete space from 0, as a Q-network needs."""

    def __init__(self, space: spaces.Space) -> None:
        if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            raise ValueError(
                f"Q-learning needs Discrete or MultiDiscrete actions, but the action space is "
                f"{space}; discretise it, e.g. with gymnasium.wrappers.DiscretizeAction"
            )
        leaf = Leaf(space, ())
        self._sizes = [int(n) + 1 for n in (leaf.high - leaf.low).flat]
        self.count = math.prod(self._sizes)
        if isinstance(space, spaces.MultiDiscrete) and self.count > MAX_ACTIONS:
            raise ValueError(
                f"{space} has {self.count:,} combinations, too many to enumerate (at most "
                f"{MAX_ACTIONS:,}); wrap the env so that it takes one component a step"
            )
        self._digits = np.stack(np.unravel_index(np.arange(self.count), self._sizes), axis=1)
        self._table = (self._digits.reshape(-1, *leaf.shape) + leaf.low).astype(leaf.dtype)

    def decode(self, index: Any) -> Any:
        """Returns the env's actions for numbers from 0 to `count - 1`."""
        return self._table.take(index, axis=0)

    def mask(self, allowed: Nested, xp: ModuleType = np, end_to_end: bool = False) -> Any:
        """Reads an action mask as `[count]` booleans.

        It has a flag for each action, flat or shaped like a grid of them. For MultiDiscrete it may
        have the flags of each component instead, in a sequence or laid end to end.

        Args:
            allowed: The mask.
            xp: NumPy, or `jax.numpy` for a mask that is being traced.
            end_to_end: Whether its source says that a flat mask is by component.
        """
        sizes, several = self._sizes, len(self._sizes) > 1
        listed = isinstance(allowed, tuple | list) or np.ndim(allowed) > 0
        by_part = listed and len(allowed) == len(sizes) and list(map(np.size, allowed)) == sizes
        try:
            flags = (
                xp.concatenate([xp.asarray(x).ravel() for x in allowed])
                if by_part
                else xp.asarray(allowed).ravel()
            )
        except ValueError:
            flags = np.zeros(0)
        if xp is np and flags.dtype != bool:
            _check_flags(flags)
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
            return flags.astype(bool)[self._digits + np.cumsum([0, *sizes[:-1]])].all(axis=1)
        return flags.astype(bool)


def mask_space(count: int) -> spaces.Box:
    """Returns the space of what `Actions.mask` gives."""
    return spaces.Box(0, 1, (count,), np.bool_)  # type: ignore[arg-type]


def _check_flags(flags: np.ndarray) -> None:
    if flags.dtype.kind not in "iuf" or not ((flags == 0) | (flags == 1)).all():
        remedy = "give 1 where an action is allowed and 0 where not, and neither indices nor logits"
        if flags.dtype.kind not in "iuf" or not (flags >= 0).all():
            raise ValueError(f"action_mask holds {flags!r:.80}; {remedy}")
        notify(f"action_mask holds numbers other than 0 and 1, which count as allowed; {remedy}")


def _leaves(space: spaces.Space, keys: tuple[str | int, ...], name: str) -> Iterator[Leaf]:
    if isinstance(space, _ARRAY_SPACES):
        yield Leaf(space, keys)
    elif isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(part, (*keys, key), name)
    else:
        raise ValueError(
            f"{name} holds {space!r}, which is not supported; use Gymnasium's Box, Discrete, "
            "MultiDiscrete or MultiBinary, or a Dict or Tuple of those"
        )


def _nest(space: spaces.Space, parts: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nest(part, parts) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nest(part, parts) for part in space)
    return next(parts)


def describe(space: spaces.Space) -> Saved:
    """Returns a supported space as plain values and arrays, which `rebuild` reads."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "keys": list(space), "parts": list(map(describe, space.values()))}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": list(map(describe, space))}
    leaf = Leaf(space, ())
    kind = next(base.__name__ for base in _ARRAY_SPACES if isinstance(space, base))
    return {"type": kind, "dtype": leaf.dtype.name, "low": leaf.low, "high": leaf.high}


def rebuild(saved: Saved) -> spaces.Space:
    """Returns the space that `describe` was given."""
    kind = saved["type"]
    if kind == "Dict":
        return spaces.Dict(list(zip(saved["keys"], map(rebuild, saved["parts"]))))
    if kind == "Tuple":
        return spaces.Tuple(map(rebuild, saved["parts"]))
    low, high, dtype = saved["low"], saved["high"], np.dtype(saved["dtype"]).type
    if kind == "Box":
        return spaces.Box(low, high, low.shape, dtype)
    if kind == "Discrete":
        return spaces.Discrete(int(high - low) + 1, start=int(low), dtype=dtype)
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(high - low + 1, start=low, dtype=dtype)
    return spaces.MultiBinary(low.size if low.ndim == 1 else low.shape)

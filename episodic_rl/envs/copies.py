"""Whether a newly made env behaves as the one that an agent trains in."""

import contextlib
import functools
import types
from collections.abc import Callable, Mapping

import gymnasium as gym
import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from episodic_rl.envs.masks import find_mask, mask_method
from episodic_rl.spaces import Actions

_STEPS = 8
_DEEPEST = 6
_STATELESS = (gym.wrappers.OrderEnforcing, gym.wrappers.TimeLimit)
_INCIDENTAL = {"_np_random", "_np_random_seed", "_cached_spec", "spec", "env", "metadata"}


def is_unchanged(env: gym.Env, make: Callable[[], gym.Env]) -> bool:
    """Whether `make` gives the same wrappers and attributes, but for those that stepping changes.

    What cannot be compared counts as changed.
    """
    try:
        with contextlib.closing(make()) as fresh, contextlib.closing(make()) as used:
            _trace(used)
            layers = zip(_layers(env), _layers(fresh), _layers(used), strict=True)
            return all(_same_settings(*map(vars, each)) for each in layers)
    except Exception:  # an env that cannot be made again is not one to rely on
        return False


def remembering_wrapper(make: Callable[[], gym.Env]) -> str | None:
    """Names a wrapper whose state outlasts a seeded reset, such as running statistics."""
    # Whatever is wrong with an env here shows again, with its cause, when it is really used.
    with contextlib.suppress(Exception), contextlib.closing(make()) as env:
        *wrappers, inner = _layers(env)
        wrappers = [layer for layer in wrappers[::-1] if type(layer) not in _STATELESS]
        for layer in wrappers:
            if any(isinstance(value, RunningMeanStd) for value in vars(layer).values()):
                return type(layer).__name__
        if wrappers and _trace(inner) == _trace(inner):  # or else no wrapper could be blamed
            with contextlib.closing(make()) as other, contextlib.closing(make()) as third:
                if _trace(other) == _trace(third):  # or else one is merely random
                    return next(type(x).__name__ for x in wrappers if _trace(x) != _trace(x))
    return None


def _layers(env: gym.Env) -> list[gym.Env]:
    inner = _layers(env.env) if isinstance(env, gym.Wrapper) else []
    return inner if isinstance(env, gym.wrappers.PassiveEnvChecker) else [env, *inner]


def _trace(env: gym.Env) -> list[str]:
    """Returns what a few seeded steps of the first allowed action give."""
    actions, method = Actions(env.action_space), mask_method(env)
    obs, info = env.reset(seed=0)
    seen: list[str] = [repr(obs)]
    for _ in range(_STEPS):
        mask = find_mask(obs, info, method)
        index = actions.mask(mask.value, end_to_end=mask.by_method).argmax() if mask else 0
        obs, reward, terminated, truncated, info = env.step(actions.decode(index))
        seen += [repr(obs), repr(reward)]
        if terminated or truncated:
            break
    return seen


def _same_settings(
    own: Mapping[str, object], fresh: Mapping[str, object], used: Mapping[str, object]
) -> bool:
    def moves(name: str) -> bool:
        return name in used and (name not in fresh or not _equal(fresh[name], used[name], True))

    return all(
        name in _INCIDENTAL or moves(name) or (name in fresh and _equal(value, fresh[name]))
        for name, value in own.items()
    )


def _equal(a: object, b: object, unknown: bool = False, depth: int = 0) -> bool:
    """Compares by value. `unknown` is the answer for objects that show nothing of themselves."""
    if a is b or isinstance(a, gym.Env | np.random.Generator):
        return type(a) is type(b)
    if type(a) is not type(b) or depth > _DEEPEST:
        return type(a) is type(b) and unknown
    equal = functools.partial(_equal, unknown=unknown, depth=depth + 1)
    if isinstance(a, np.ndarray):
        return np.array_equal(a, b)  # type: ignore[arg-type]
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return a.keys() == b.keys() and all(equal(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(equal, a, b))
    if isinstance(a, types.FunctionType | types.MethodType):
        return a.__code__ is b.__code__  # type: ignore[attr-defined]
    if type(a).__eq__ is not object.__eq__:
        return bool(a == b)
    return equal(vars(a), vars(b)) if getattr(a, "__dict__", None) else unknown

"""Finding an env's action mask, wherever Gymnasium, sb3-contrib or PettingZoo would put it."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Mapping

import gymnasium as gym

from episodic_rl.arrays import Nested

MASK_KEYS = ("action_mask", "action_masks")


@dataclasses.dataclass(frozen=True)
class Found:
    """A mask as the env gave it. A vector env passes it on whole, whatever its shape.

    Attributes:
        by_method: Whether it came from `action_masks()`, which lays components end to end.
    """

    value: Nested
    by_method: bool = False


def mask_method(env: gym.Env) -> Callable[[], Nested] | None:
    """Returns the `action_masks` method of the env or of one of its wrappers."""
    with contextlib.suppress(AttributeError, TypeError):  # there is none, or it takes arguments
        inspect.signature(method := env.get_wrapper_attr("action_masks")).bind()
        return method
    return None


def find_mask(
    obs: Nested, info: Nested, method: Callable[[], Nested] | None = None
) -> Found | None:
    """Looks in the info, then in a Dict observation, then asks the method."""
    for place in (info, obs):
        for key in MASK_KEYS if isinstance(place, Mapping) else ():
            if place.get(key) is not None:
                return Found(place[key])
    return Found(method(), by_method=True) if method else None

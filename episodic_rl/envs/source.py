"""Making envs from whatever a user passes as `env`."""

import ast
import contextlib
import functools
import signal
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from episodic_rl.envs.checked import OLD_GYM_REMEDY, CheckedEnv, cause_of
from episodic_rl.errors import EnvError, notify, require, suggest
from episodic_rl.spaces import Actions, Spec

EnvLike = str | Callable[[], gym.Env] | gym.Env | VectorEnv
EnvKwargs = Mapping[str, object]

# Packages that register their ids on import: how the ids begin, the package, and our extra.
_FAMILIES = (
    (("popgym-",), "popgym", "popgym"),
    (("MiniGrid-", "BabyAI-"), "minigrid", "minigrid"),
    (("ALE/",), "ale_py", "atari"),
)
_LIMIT_NAMES = ("max_episode_length", "episode_length", "max_steps", "max_episode_steps")
_GRID_CODES = (11, 6, 4)  # MiniGrid's objects, colours, and states or directions


class EnvSource:
    """An id, a function, an env or a vector env, behind one interface.

    Attributes:
        name: The id, or `module:function`. None for anything else.
        observation_space: What an agent sees of one env: text is dropped, codes are categorical.
        action_space: The actions of one env.
        episode_limit: The most steps that an episode can have, if the env says.
        make: Makes one more env, or is None if that cannot be done.
        inspected: The env that the spaces were read from, until it is handed out.
        given: The user's own env or vector env, if that is what was passed.
    """

    def __init__(self, env: EnvLike, env_kwargs: EnvKwargs | None = None) -> None:
        self.kwargs = dict(env_kwargs or {})
        self.name = _name(env)
        self._in_use: Any = weakref.WeakValueDictionary()
        self.make: Callable[..., Any] | None = None
        self.given: Any = None
        if isinstance(env, str):
            self.make = functools.partial(make_by_id, env, **self.kwargs)
        elif isinstance(env, type) or not hasattr(env, "step"):
            if not callable(env):
                raise TypeError(
                    f"env is {env!r}; pass a Gymnasium id, a function that returns an env, an env "
                    "or a vector env"
                )
            self.make = functools.partial(env, **self.kwargs)
        elif self.kwargs:
            raise ValueError("env_kwargs goes with an id or a function, not with a finished env")
        else:
            self.given = env
        self.inspected: Any = _made(self.make) if self.make else env
        self._inspect(self.inspected)
        if isinstance(self.given, gym.Env) and (spec := self.given.spec):
            recorded = all(wrapper.kwargs is not None for wrapper in spec.additional_wrappers)
            self.make = spec.make if recorded else None

    def _inspect(self, env: Any) -> None:
        if isinstance(env, VectorEnv) and env is self.given:
            space, self.action_space = env.single_observation_space, env.single_action_space
            env = getattr(env.unwrapped, "envs", [env])[0]
        elif isinstance(env, gym.Env):
            space, self.action_space = env.observation_space, env.action_space
        elif hasattr(env, "step") and not isinstance(env, VectorEnv):
            raise TypeError(f"{type(env).__name__} is not a Gymnasium env; {OLD_GYM_REMEDY}")
        else:
            raise TypeError(f"the env function returned {env!r}; it must return one gymnasium.Env")
        Actions(self.action_space)
        self.observation_space = _usable(space, hasattr(env.unwrapped, "agent_view_size"))
        Spec(self.observation_space, "the env's observation_space")
        self.episode_limit = _episode_limit(env)

    def check_spaces(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        """Refuses an env whose spaces are not those that an agent was built for."""
        built_for = {"observation_space": observation_space, "action_space": action_space}
        for name, wanted in built_for.items():
            if not Spec(found := getattr(self, name)).matches(Spec(wanted)):
                raise ValueError(
                    f"the env's {name} is {found}, but the agent was built for {wanted}; "
                    "pass an env, and env_kwargs, that give the same spaces"
                )

    def open(self, num_envs: int, asynchronous: bool = False) -> VectorEnv:
        """Returns the user's own env as a vector env, or else `num_envs` new ones."""
        if isinstance(self.given, VectorEnv):
            return self.given
        if self.given is not None:
            return self._vector([lambda: self.given])
        return self.open_new(num_envs, asynchronous)

    def open_new(self, num_envs: int, asynchronous: bool = False) -> VectorEnv:
        """Returns envs that nobody else is stepping."""
        if self.make is None:
            raise ValueError(
                "the agent was given a finished env and cannot make a second one; "
                "pass another one, as in evaluate(env=...), or build the agent from a function"
            )
        envs = []
        if self.given is None and self.inspected is not None:  # the one that we inspected
            envs, self.inspected = [self.inspected], None
        if asynchronous:
            for env in envs:
                env.close()
            return self._vector([self.make] * num_envs, asynchronous)
        envs += [_made(self.make) for _ in range(num_envs - len(envs))]
        for env in envs:
            if id(env.unwrapped) in self._in_use:
                raise ValueError(
                    "the env function returned the same env twice; make a new one in each call, "
                    "or pass that env itself"
                )
            self._in_use[id(env.unwrapped)] = env.unwrapped
        return self._vector([lambda env=env: env for env in envs])

    def _vector(self, makers: list[Any], asynchronous: bool = False) -> VectorEnv:
        checked: Any = [
            functools.partial(_checked, make, self.observation_space, index)
            for index, make in enumerate(makers)
        ]
        mode = AutoresetMode.SAME_STEP
        if asynchronous:  # forking after JAX has started can deadlock
            return AsyncVectorEnv(checked, context="spawn", worker=_worker, autoreset_mode=mode)
        return SyncVectorEnv(checked, autoreset_mode=mode)

    def describe(self) -> dict[str, str] | None:
        """Returns the env's name and arguments, or None if they cannot be written as text."""
        if self.name is not None:
            with contextlib.suppress(ValueError, SyntaxError):
                ast.literal_eval(repr(self.kwargs))
                return {"id": self.name, "kwargs": repr(self.kwargs)}
        return None

    @classmethod
    def from_description(
        cls,
        saved: Mapping[str, str] | None,
        env: EnvLike | None,
        env_kwargs: EnvKwargs | None = None,
    ) -> "EnvSource":
        """Returns `env`, or the registered one that a file names. The same env keeps its kwargs."""
        if env is None:
            if not (saved and is_plain_id(saved["id"])):
                raise ValueError(
                    "this agent was built with your own env, which a file cannot hold; pass it as "
                    f"env= (on the command line,{env_flag(saved)})"
                )
            env = saved["id"]
        # A script's functions are in `__main__`, until another script imports them.
        if saved and (_name(env) or "").split(":")[-1] == saved["id"].split(":")[-1]:
            env_kwargs = ast.literal_eval(saved["kwargs"]) | dict(env_kwargs or {})
        return cls(env, env_kwargs)


def env_flag(described: Mapping[str, str] | None) -> str:
    """Returns what a command needs after it to find this env: nothing, for a registered id."""
    name = described["id"] if described else "__main__:"
    if is_plain_id(name):
        return ""
    return f" --env {'module:function' if name.startswith('__main__') or '<' in name else name}"


def is_plain_id(name: str) -> bool:
    """Whether it is safe to make this from a file: Gymnasium imports whatever precedes a colon."""
    return ":" not in name


def _name(env: Any) -> str | None:
    if isinstance(env, str):
        return env
    return f"{env.__module__}:{env.__qualname__}" if hasattr(env, "__qualname__") else None


def _made(make: Callable[[], Any]) -> Any:
    try:
        return make()
    except (TypeError, ValueError, ImportError, OSError, gym.error.Error):
        raise
    except Exception as error:
        raise EnvError(f"the env could not be made: {cause_of(error)}") from error


def make_by_id(id: str, /, **kwargs: Any) -> gym.Env:
    """Like `gymnasium.make`, but it imports POPGym, MiniGrid or ALE when the id needs one."""
    for prefixes, package, extra in _FAMILIES:
        if id not in gym.registry and id.startswith(prefixes):
            require(package, extra)
    if id not in gym.registry and ":" not in id:  # an old-style Atari id, or a mistyped one
        for _, package, extra in _FAMILIES:
            with contextlib.suppress(ImportError):
                require(package, extra)
    try:
        return gym.make(id, **{"disable_env_checker": True, **kwargs})  # CheckedEnv checks
    except (gym.error.UnregisteredEnv, gym.error.DeprecatedEnv):
        hint = (
            suggest(id, gym.registry) or " Register it first, or pass a function (module:function)."
        )
        raise ValueError(f"there is no env with the id {id!r}.{hint}") from None


def _checked(make: Callable[[], gym.Env], space: gym.Space, index: int) -> CheckedEnv:
    return CheckedEnv(make(), space, index)


def _worker(*arguments: Any) -> None:
    # A signal to the whole process group is for the parent, which needs its workers to save.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with contextlib.suppress(BrokenPipeError):
        gym.vector.async_vector_env._async_worker(*arguments)  # noqa: SLF001


def _usable(space: gym.Space, minigrid: bool) -> gym.Space:
    if isinstance(space, gym.spaces.Dict):
        text = [
            key
            for key, part in space.items()
            if isinstance(part, gym.spaces.Text) or type(part).__name__.endswith("MissionSpace")
        ]
        if text and len(text) < len(space):
            notify(
                f"the observation's text entries {text} are dropped: the agent does not read text"
            )
            minigrid |= "mission" in text and "direction" in space.spaces
            space = gym.spaces.Dict([item for item in space.items() if item[0] not in text])
        return gym.spaces.Dict([(key, _usable(part, minigrid)) for key, part in space.items()])
    shape = space.shape or ()
    if minigrid and space.dtype == np.uint8 and shape[2:] == (3,) and max(shape) < 32:
        return gym.spaces.MultiDiscrete(np.broadcast_to(_GRID_CODES, shape), dtype=np.uint8)
    return space


def _episode_limit(env: Any) -> int | None:
    limits = [getattr(env.spec, "max_episode_steps", None)]
    limits += [getattr(env.unwrapped, name, None) for name in _LIMIT_NAMES]
    while isinstance(env, gym.Wrapper):
        limits.append(vars(env).get("_max_episode_steps"))
        env = env.env
    return min((int(n) for n in limits if isinstance(n, int | np.integer) and n > 0), default=None)

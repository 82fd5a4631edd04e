"""The training envs: opening them, stepping them for a `Core`, and saving their open episodes."""

import contextlib
import weakref
from typing import Any

from episodic_rl.actions import Choose, mask_space
from episodic_rl.arrays import Saved
from episodic_rl.config import AgentConfig
from episodic_rl.envs.source import EnvSource
from episodic_rl.envs.use import UseDetector
from episodic_rl.envs.wrapper_state import restore, statistics
from episodic_rl.errors import EnvError, Interrupted, notify
from episodic_rl.formats import archive
from episodic_rl.signals import abandonable
from episodic_rl.training.actor import Actor, Timestep
from episodic_rl.training.core import Core
from episodic_rl.training.progress import ENVS, seed_for
from episodic_rl.training.stepper import stepper_for


class TrainingEnvs:
    """Opens envs, and opens new ones after they are closed.

    Attributes:
        source: What makes them.
        count: How many are stepped together.
        actions: The form of their actions.
        masked: Whether they give action masks.
        actor: It holds their open episodes, if they have any.
    """

    def __init__(
        self, source: EnvSource, config: AgentConfig, choose: Choose, seed: int, process: int
    ) -> None:
        self.source, self._config, self._process = source, config, process
        self.actor: Actor | None = None
        self.actions = choose(source.action_space, True)
        self._first: Timestep | None = self._open(seed, 0)  # what they show before any step
        self.count, self.masked = self.stepper.count, self.stepper.masked
        self.actions = self.stepper.actions = choose(source.action_space, self.masked)
        self._written: list[int] = []
        self.release()

    def step(self, core: Core) -> None:
        """Takes one step in every env, and tells the core."""
        if self.actor and self._is_stale(core):
            self.close()
        actor, progress = self.actor or self._begin(core), core.progress
        self.actor = None  # should the step be broken off, its episodes must not be saved
        for timestep in self.stepper.step(actor.act(core.learner.acting, progress.steps)):
            core.store(timestep, actor.action, actor.carry)
            actor.observe(timestep, progress.steps)
        self.actor, self._written = actor, core.learner.buffer.store.written.copy()

    def release(self) -> None:
        """Notes the state of a user's own env, as control returns to them."""
        self._use = UseDetector(self.source.passed)

    def reclaim(self, core: Core) -> None:
        """Starts afresh if the user has stepped their env since `release`."""
        if self._use.was_used() and (self.actor or self._first):
            self.close()
            if any(core.learner.buffer.store.open):
                notify("the env has been used elsewhere, so its episode is closed as truncated")

    def close(self) -> None:
        """Closes the envs that were made here. The next step makes new ones."""
        self.note_wrappers()
        self._close()
        self.actor = self._first = None

    def new(self, **kwargs: object) -> Any:
        """Returns one more env, whose wrappers have what the first training env's have built up."""
        assert self.source.make
        restore(env := self.source.make(**kwargs), next(iter(self.note_wrappers()), {}))
        return env

    def pass_on(self, source: EnvSource, made: Any = None) -> None:
        """Has another source's envs look as the training envs do, and one that it has `made`."""
        source.inherit(self.source, self.note_wrappers())
        if made is not None and source.built_up:
            restore(made, source.built_up[0])

    def note_wrappers(self) -> list[Saved]:
        """Returns what the wrappers have built up, and has new envs get it."""
        if self.source.given is not None:
            return list(filter(None, [statistics(self.source.given)]))
        if self.actor:
            with contextlib.suppress(EnvError, Interrupted), self.stepper.wrap_env_errors():
                self.source.keep(self.stepper.envs.call("wrapper_state"))  # type: ignore[attr-defined]
        return self.source.built_up

    def state(self, core: Core) -> Saved | None:
        """Returns the open episodes of envs that we made, if they can be replayed."""
        if not self.actor or self._is_stale(core) or self.source.given is not None:
            return None
        with contextlib.suppress(EnvError, Interrupted):  # no dead or hung env prevents a save
            with self.stepper.wrap_env_errors():
                journals = self.stepper.envs.call("journal")  # type: ignore[attr-defined]
            if None not in journals:
                return {"journals": journals, "arrays": self._arrays(self.actor)}
        return None

    def restore(self, episodes: Saved | None, wrappers: list[Saved] | None, core: Core) -> None:
        """Replays saved episodes, or else leaves them to be closed as truncated."""
        replays = episodes is not None and self.source.given is None
        if self.source.given is None:
            self.source.built_up = wrappers or []
        elif wrappers:
            restore(self.source.given, statistics(wrappers[0]))
            self.release()
        if episodes and replays and not self.source.built_up and self._replay(episodes, core):
            return
        if core.progress.steps or replays:
            self.close()
        if any(core.learner.buffer.store.open):
            notify("the open episodes could not be replayed, so they are closed as truncated")

    def _open(self, seed: int, steps: int) -> Timestep:
        config = self._config
        with abandonable():
            envs = self.source.open(config.num_envs, config.async_envs)
        missing_values = getattr(config, "missing_values", False)
        self.stepper = stepper_for(
            envs, self.source, self.actions, config.use_action_mask, missing_values
        )
        self._close = weakref.finalize(self, self.stepper.close)
        try:
            return self.stepper.reset(seed_for(seed, ENVS, self._process, steps))
        except EnvError:
            self._close()
            raise

    def _begin(self, core: Core) -> Actor:
        """Starting its episodes closes any old ones in replay as truncated."""
        if core.progress.steps:
            core.learner.forget_replay()
        if not (first := self._first):
            self._close()
            first = self._open(core.progress.seed, core.progress.steps)
        self._first, actor = None, self._new_actor(core, first)
        core.store(first, actor.action, actor.carry)
        return actor

    def _new_actor(self, core: Core, first: Timestep) -> Actor:
        self.stepper.masked |= bool(core.learner.buffer.extras_spec.leaves)
        (actor := core.new_actor()).observe(first)
        return actor

    def _replay(self, episodes: Saved, core: Core) -> bool:
        try:
            same = self.stepper.envs.call("replay", episodes["journals"])  # type: ignore[attr-defined]
        except (EnvError, ValueError):
            return False
        if not (all(same) and self._first):
            return False
        actor, arrays = self._new_actor(core, self._first), dict(episodes["arrays"])
        like = self._arrays(actor)
        if "allowed" in like and "allowed" not in arrays:  # the env has begun to give masks
            return False
        if "allowed" in arrays:
            like["allowed"] = (
                mask_space(self.actions.options).low[None].repeat(len(actor.action), 0)
            )
        actor.restore(saved := archive.like(arrays, like, "open episodes"))
        self.stepper.returns, self.stepper.lengths = saved["returns"], saved["lengths"]
        self._first, self.actor = None, actor
        self._written = core.learner.buffer.store.written.copy()
        return True

    def _is_stale(self, core: Core) -> bool:
        """Whether somebody else has written to replay, which may have closed our episodes."""
        return self._written != core.learner.buffer.store.written

    def _arrays(self, actor: Actor) -> Saved:
        return actor.state() | {"returns": self.stepper.returns, "lengths": self.stepper.lengths}

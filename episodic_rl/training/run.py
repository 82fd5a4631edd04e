"""One agent's life: its recipe, its core and its envs, and how they are saved."""

import dataclasses
import math
import secrets
import threading

import numpy as np
from gymnasium import spaces

from episodic_rl.actions import Actions, actions_of
from episodic_rl.arrays import Saved
from episodic_rl.buffers.copying import copy_steps
from episodic_rl.config import SACConfig
from episodic_rl.config.shared import USER_CODE
from episodic_rl.envs.goals import reward_function
from episodic_rl.envs.infos import SUCCESS_KEYS
from episodic_rl.envs.names import own_env_message
from episodic_rl.envs.source import EnvLike, EnvSource
from episodic_rl.envs.wrapper_state import statistics
from episodic_rl.errors import checked_int
from episodic_rl.policies.policy import Policy
from episodic_rl.policies.q_function import QFunction
from episodic_rl.training.core import Core
from episodic_rl.training.envs import TrainingEnvs
from episodic_rl.training.evaluation import Evaluation, evaluate
from episodic_rl.training.learner import Learner, Origin, Setup
from episodic_rl.training.metrics import Latest, Tally
from episodic_rl.training.progress import EVALUATION, RunState, seed_for
from episodic_rl.training.recipe import Changes, Recipe

Spaces = tuple[spaces.Space, spaces.Space]
_NO_ENV = (
    "this agent has no env; pass env= to from_dataset, load or evaluate, learn offline with fit, "
    "or let your system call it with live"
)


class Run:
    """Opens any envs, and builds a learner for them.

    Args:
        source: What makes the envs or, for an agent that has none, the spaces.
        recipe: The settings, and where any dataset and first weights came from.
        seed: By default one is drawn.
        kind: The class of its learner.
        origin: What it starts from.

    Attributes:
        members: The names of a team's agents.
        eval_env: What `recipe.eval_env` names, if it has been given in this process.
        latest: The latest value of each metric.
        logged: What the user has logged of the present policy.
        lock: Held while the run changes, since a live one does so in another thread.
        is_live: Whether it is doing that.
    """

    def __init__(
        self,
        source: EnvSource | Spaces,
        recipe: Recipe,
        seed: int | None,
        kind: type[Learner],
        origin: Origin,
    ) -> None:
        self.recipe, self.config, self._kind = recipe, recipe.config, kind
        lent = isinstance(source, EnvSource) and source.given is not None
        self.processes = processes = kind.processes(recipe.config, lent)
        self.latest, self.lock, self.is_live = Latest(), threading.RLock(), False
        self.logged: dict[str, float] = {}
        self.eval_env: EnvLike | None = None
        self._has_own_network = origin.network is not None
        config, saved, policy = recipe.config, origin.saved, origin.policy
        seed = secrets.randbits(31) if seed is None else checked_int("seed", seed, 0)
        self.progress = RunState(secrets.token_hex(8), seed := processes.agree(seed))
        if origin.dataset:
            origin.dataset.use_masks(config.use_action_mask)
        masked = bool(origin.dataset and origin.dataset.masked)
        masked |= bool(saved and saved["policy"]["masked"] and config.use_action_mask)

        def form(space: spaces.Space, given: bool) -> Actions:
            if policy:
                factored = policy["network"].get("factored", False)
                return actions_of(space, factored, isinstance(config, SACConfig))
            return kind.actions_for(config, space, given or masked)

        self._envs, compute_reward, kept = None, None, saved and saved.get("buffer")
        if isinstance(source, EnvSource):
            compute_reward = reward_function(source) if getattr(config, "hindsight", 0) else None
            self._envs = envs = TrainingEnvs(source, config, form, seed, processes.index)
            self.recipe = with_env(recipe, source)
            self.spaces = source.observation_space, source.action_space
            self.members = source.members
            self.num_envs, streams, actions = envs.count, envs.stepper.streams, envs.actions
            masked |= envs.masked and not kept
        else:
            self.spaces, self.members = source, (policy or {}).get("members")
            self.num_envs, actions = config.num_envs, form(source[1], False)
            streams = saved["agent"]["streams"] if saved else 1
        masked &= actions.maskable
        masked |= bool(kept and kept["spaces"][2]["keys"] and config.use_action_mask)
        offline_only = self.recipe.demonstrations and not (saved and saved["progress"]["steps"])
        self._setup = Setup(
            config=config,
            spaces=self.spaces,
            actions=actions,
            episode_limit=self.recipe.episode_limit,
            streams=streams,
            members=streams // self.num_envs if self._envs else 1,
            online=self.recipe.has_env or not offline_only,
            masked=masked,
            seed=seed,
            processes=processes,
            compute_reward=compute_reward,
        )
        self._wrappers = saved["agent"].get("wrappers") if saved else None
        if self._wrappers and origin.changes.other_env:
            self._wrappers = list(map(statistics, self._wrappers))
        try:
            exact = self._assemble(self._setup, origin)
            if saved and self._envs:
                episodes = saved.get("episodes") if exact else None
                self._envs.restore(episodes, self._wrappers, self.core)
        except BaseException:
            self.close()
            raise

    @property
    def learner(self) -> Learner:
        """What owns the network and its replay."""
        return self.core.learner

    @property
    def has_env(self) -> bool:
        """False for an agent that learns offline or live, or was loaded without its env."""
        return self._envs is not None

    @property
    def envs(self) -> TrainingEnvs:
        """The training envs."""
        if self._envs is None:
            raise ValueError(own_env_message(self.recipe.env) if self.recipe.has_env else _NO_ENV)
        return self._envs

    def lay_out(self, live: bool) -> None:
        """Fits replay to the envs, or to one live stream whose episodes have any length."""
        one = {"streams": 1, "members": 1, "episode_limit": None, "online": True}
        one["simulated"] = self.recipe.has_env and self.progress.updates > 0
        setup = dataclasses.replace(self._setup, **one) if live else self._setup  # type: ignore[arg-type]
        if _layout_of(setup) != self._layout:
            self.close()
            saved, masked = self.state(), bool(self.learner.buffer.extras_spec.leaves)
            origin = Origin(saved, saved["policy"], Changes(relayout=True))
            progress = self.progress  # which others hold
            self._assemble(dataclasses.replace(setup, masked=masked), origin)
            self.progress = self.core.progress = progress

    def forget_limit(self) -> None:
        """Fits replay to episodes of any length, since they outlast what the env stated."""
        self.recipe = dataclasses.replace(self.recipe, episode_limit=None)
        self._setup = dataclasses.replace(self._setup, episode_limit=None)
        self.lay_out(live=False)

    def close(self) -> None:
        """Closes the envs that were made here."""
        if self._envs:
            self._envs.close()

    def policy(self) -> Policy:
        """Returns a greedy snapshot."""
        with self.lock:
            masked = bool(self.learner.buffer.extras_spec.leaves)
            return Policy(self.learner.snapshot(), *self.spaces, masked, self.members)

    def finding(self) -> str | None:
        """Says what an adaptive agent has found out about the task."""
        return self.learner.finding() if self.progress.updates > self.progress.fitted else None

    def evaluate(
        self,
        q: QFunction,
        episodes: int,
        seed: int | None = None,
        max_steps: int | None = None,
        env: EnvLike | None = None,
        num_envs: int | None = None,
    ) -> Evaluation:
        """Evaluates any network in more of the training env, or in `env`."""
        own, source = env is None, self.envs.source if env is None or self.has_env else None
        if source and own and source.make and not source.makes_copies():
            env = source.passed
        if source and env is not None and env is source.passed:  # that ends its episodes
            self.close()
        elif source and env is None:
            self.envs.note_wrappers()
        envs = source if source and env is None else EnvSource(env)
        if source and env is not None:
            self.envs.pass_on(envs)
        envs.check_spaces(*self.spaces)
        seed = seed_for(self.progress.seed, EVALUATION) if seed is None else seed
        # As many as in training, so that the compiled step is reused.
        how = num_envs or self.num_envs, env is None, self.config.use_action_mask
        result = evaluate(q, envs, *how, episodes, seed, max_steps)
        for key in SUCCESS_KEYS:  # the env may report it only on a success
            if own and f"info/{key}" in self.progress.tally.sums:
                result.info.setdefault(key, np.full(episodes, np.nan))
        return result

    def summary(self) -> Saved:
        """Returns what `config.json` says."""
        return {
            "run_id": self.progress.run_id,
            "agent": self.config.KIND,
            **self.recipe.to_dict(),
            "seed": self.progress.seed,
            "total_steps": self.progress.total_steps,
            "total_fitted": self.progress.total_fitted,
            "network": USER_CODE if self._has_own_network else None,
            "device": str(self.learner.device),
            "config": self.config.to_dict() | {"num_envs": self.num_envs},
        }

    def state(self, include_buffer: bool = True) -> Saved:
        """Returns the sections of a file."""
        state = {
            "policy": self.policy().state(),
            "progress": vars(self.progress) | {"tally": self.progress.tally.sums},
            "agent": {
                **self.recipe.to_dict(),
                "num_envs": self.num_envs,
                "streams": self.learner.buffer.num_envs,
                "rng": self.learner.explorer.rng.bit_generator.state,
                "learner": self.learner.state(),
                "wrappers": self._envs.note_wrappers() if self._envs else self._wrappers,
            },
        }
        if not include_buffer:
            return state
        episodes = self._envs and self._envs.state(self.core)
        return state | self.learner.replay_state() | {"episodes": episodes}

    def _assemble(self, setup: Setup, origin: Origin) -> bool:
        """Builds the core. Returns whether it has a file's replay just as that was."""
        saved, changes = origin.saved, origin.changes
        kept = saved and saved.get("buffer")
        lacks_masks = kept and setup.masked and not kept["spaces"][2]["keys"]
        if saved and (saved["agent"]["streams"] != setup.streams or lacks_masks):
            changes = changes._replace(relayout=True)
        learner = self._kind(setup, dataclasses.replace(origin, changes=changes))
        exact = saved is not None and self._restore(learner, saved, changes)
        self.core, self._layout = Core(self.config, learner, self.progress), _layout_of(setup)
        return exact

    def _restore(self, learner: Learner, saved: Saved, changes: Changes) -> bool:
        tally, agent = Tally(saved["progress"]["tally"]), saved["agent"]
        self.progress = progress = RunState(**saved["progress"] | {"tally": tally})
        self.latest |= {name: math.nan for name in tally.sums if name not in self.latest}
        if changes.rejudge:
            progress.yardstick = {}
        if changes.other_env:
            progress.shortest, progress.longest, progress.recent = math.inf, 0, []
        first = not self.processes.index  # other processes gather their own replay
        kept = saved.get("buffer") if first and not changes.other_env else None
        sized = kept and kept["arguments"]["capacity"] == learner.buffer.capacity
        exact = bool(sized) and not changes.relayout
        if kept and exact:
            learner.buffer.restore(kept)
        learner.restore(agent["learner"], exact)
        if kept and not exact:
            copy_steps(type(learner.buffer).from_state(kept), learner.buffer, changes.terminate)
            learner.replay_was_copied()
        if (not kept or self.processes.size > 1) and progress.next_round is not None:
            progress.next_round = progress.steps + self.config.warmup_steps  # replay is empty
        if agent["rng"] and first:
            learner.explorer.rng.bit_generator.state = agent["rng"]
        return exact


def with_env(recipe: Recipe, source: EnvSource) -> Recipe:
    """Returns the recipe of the same run in these envs."""
    about = {"env": source.describe(), "task": source.task, "episode_limit": source.episode_limit}
    return dataclasses.replace(recipe, has_env=True, **about)  # type: ignore[arg-type]


def _layout_of(setup: Setup) -> tuple[int, int | None, bool, bool]:
    return setup.streams, setup.episode_limit, setup.online, setup.simulated

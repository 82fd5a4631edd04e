"""One agent's life: its counters, its envs and its learner, and how they are saved."""

import secrets
from collections.abc import Callable

from episodic_rl.actions import Choose, actions_of
from episodic_rl.arrays import Saved
from episodic_rl.buffers.base import checked_int
from episodic_rl.config import AgentConfig
from episodic_rl.envs.source import EnvLike, EnvSource
from episodic_rl.errors import notify
from episodic_rl.policies.actor import QFunction
from episodic_rl.policies.policy import Policy
from episodic_rl.runs.evaluation import Evaluation, evaluate
from episodic_rl.runs.learner import Learner, Setup, Team
from episodic_rl.runs.metrics import Tally
from episodic_rl.runs.source import LiveEnvs
from episodic_rl.runs.state import EVALUATION, RunState, seed_for


class Run:
    """Opens the envs and builds a learner for them.

    Args:
        envs: What makes the envs.
        config: The settings.
        seed: By default one is drawn.
        choose: Gives the form of a new network's actions.
        build: Makes the learner.
        team: The processes that learn together.
        saved: A file's sections, to go on from.
    """

    def __init__(
        self,
        envs: EnvSource,
        config: AgentConfig,
        seed: int | None,
        choose: Choose,
        build: Callable[[Setup], Learner],
        team: Team,
        saved: Saved | None = None,
    ) -> None:
        self.envs, self.config, self.team = envs, config, team
        self.spaces = envs.observation_space, envs.action_space
        seed = team.agree(secrets.randbits(31) if seed is None else checked_int("seed", seed, 0))
        self.progress = RunState(secrets.token_hex(8), seed, config.schedule_steps or 0)
        known = saved and actions_of(
            envs.action_space, saved["policy"]["network"].get("factored", False)
        )
        self.source = source = LiveEnvs(
            envs, config, lambda *env: known or choose(*env), seed, team.index
        )
        masked = (
            bool(saved["buffer"]["spaces"][2]["keys"])
            if saved and "buffer" in saved
            else source.masked
        )
        masked |= bool(saved and saved["policy"]["masked"])
        about = source.actions, envs.episode_limit, source.count, masked, seed, team, saved
        try:
            self.learner = build(Setup(config, self.spaces, *about))
            if saved:
                self._restore(saved)
        except BaseException:
            source.close()
            raise

    def policy(self) -> Policy:
        """Returns a greedy snapshot."""
        return Policy(
            self.learner.snapshot(), *self.spaces, bool(self.learner.buffer.extras_spec.leaves)
        )

    def finding(self) -> str | None:
        """Says what an adaptive agent has found out about the task."""
        return (
            self.learner.chooser.finding()
            if self.learner.chooser and self.progress.updates
            else None
        )

    def evaluate(
        self,
        q: QFunction,
        episodes: int,
        seed: int | None = None,
        max_steps: int | None = None,
        env: EnvLike | None = None,
    ) -> Evaluation:
        """Evaluates any network in more of the training env, or in `env`."""
        if env is None and self.envs.make and not self.envs.makes_copies():
            env = self.envs.given
        if env is not None and env is self.envs.given:  # that ends its open episodes
            self.source.close()
        elif self.progress.steps and env is None:
            self.envs.mention_lost_state()
        envs = self.envs if env is None else EnvSource(env)
        envs.check_spaces(*self.spaces)
        seed = seed_for(self.progress.seed, EVALUATION) if seed is None else seed
        # As many as in training, so that the compiled step is reused.
        how = self.source.count, env is None, self.config.use_action_mask
        return evaluate(q, envs, *how, episodes, seed, max_steps)

    def summary(self, total_steps: int) -> Saved:
        """Returns what `config.json` says."""
        found = {"schedule_steps": self.progress.span or total_steps, "num_envs": self.source.count}
        return {
            "run_id": self.progress.run_id,
            "agent": self.config.KIND,
            "env": self.envs.describe(),
            "seed": self.progress.seed,
            "total_steps": total_steps,
            "device": str(self.learner.device),
            "config": self.config.to_dict() | found,
        }

    def state(self, include_buffer: bool = True) -> Saved:
        """Returns the sections of a file."""
        state = {
            "policy": self.policy().state(),
            "progress": vars(self.progress) | {"tally": self.progress.tally.sums},
            "agent": {
                "env": self.envs.describe(),
                "episode_limit": self.envs.episode_limit,
                "num_envs": self.source.count,
                "rng": self.source.rng.bit_generator.state,
                "learner": self.learner.state(),
            },
        }
        replay = {"buffer": self.learner.buffer.state(), "episodes": self.source.state()}
        return state | replay if include_buffer else state

    def _restore(self, saved: Saved) -> None:
        tally, agent = Tally(saved["progress"]["tally"]), saved["agent"]
        self.progress = progress = RunState(**saved["progress"] | {"tally": tally})
        own = "buffer" in saved and not self.team.index  # other processes gather their own replay
        if own and agent["num_envs"] != self.source.count:
            notify(f"replay starts empty: it was saved for {agent['num_envs']} envs")
            own = False
        if not self.team.index:
            self.source.rng.bit_generator.state = agent["rng"]
        if own:
            self.learner.buffer.restore(saved["buffer"])
        self.learner.restore(agent["learner"], own)
        if (not own or self.team.size > 1) and progress.next_round is not None:
            progress.next_round = progress.steps + self.config.warmup_steps  # replay is empty
        self.source.restore(saved.get("episodes") if own else None, self.learner, progress)

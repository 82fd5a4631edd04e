"""What a user does with any agent."""

import dataclasses
import functools
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Self, TypeVar

from gymnasium import spaces

from episodic_rl import signals
from episodic_rl.arrays import Saved
from episodic_rl.buffers.base import Buffer
from episodic_rl.config import AgentConfig
from episodic_rl.envs.names import env_flag
from episodic_rl.envs.source import EnvKwargs, EnvLike, EnvSource
from episodic_rl.errors import ArchiveError, DivergedError, EnvError, notify
from episodic_rl.formats import archive
from episodic_rl.policies.actor import QFunction
from episodic_rl.policies.policy import Policy
from episodic_rl.runs import loop
from episodic_rl.runs.evaluation import Evaluation, check_arguments
from episodic_rl.runs.folder import saved_file
from episodic_rl.runs.loggers import Logger, Progress, say
from episodic_rl.runs.outputs import Outputs
from episodic_rl.runs.run import Run
from episodic_rl.runs.state import step_count
from episodic_rl.spaces import rebuild

Parts = Mapping[str, object]  # the user's own code, by the names of the arguments that take it


@dataclasses.dataclass(frozen=True)
class Kind:
    """How one kind of agent is built and read back.

    Attributes:
        settings: The class of its settings.
        start: Makes a run of `(envs, config, seed, parts, saved)`.
        config: Returns a saved policy's settings, as this machine can run them.
        q_function: Returns a saved policy's network.
    """

    settings: type[AgentConfig]
    start: Callable[..., Run]
    config: Callable[[Saved, Parts], AgentConfig]
    q_function: Callable[[Saved, Parts], QFunction]


class Agent:
    """An env, a replay buffer and a learner, joined by the shared training loop."""

    KIND: ClassVar[Kind]
    run: Run

    @property
    def config(self) -> AgentConfig:
        """The settings. They are fixed when the agent is built."""
        return self.run.config

    @config.setter
    def config(self, config: AgentConfig) -> None:
        raise AttributeError(
            "an agent's settings are fixed when it is built; pass config= to a new agent"
        )

    @property
    def buffer(self) -> Buffer:
        """The replay buffer. It holds discrete actions as numbers from 0, and others in [-1, 1]."""
        return self.run.learner.buffer

    @property
    def num_envs(self) -> int:
        """How many envs are stepped together."""
        return self.run.source.count

    @property
    def observation_space(self) -> spaces.Space:
        """What the agent sees of one env."""
        return self.run.spaces[0]

    @property
    def action_space(self) -> spaces.Space:
        """The actions of one env."""
        return self.run.spaces[1]

    @property
    def device(self) -> object:
        """Where the network learns."""
        return self.run.learner.device

    @property
    def steps(self) -> int:
        """The real env transitions that the agent has made in its life."""
        return self.run.progress.steps

    @property
    def seed(self) -> int:
        """The seed that was given, or the one that was drawn."""
        return self.run.progress.seed

    def train(
        self,
        total_steps: int,
        *,
        run_dir: archive.PathLike | None = None,
        progress: bool = True,
        callback: Callable[[Self], bool | None] | None = None,
        loggers: Sequence[Logger] = (),
        tensorboard: bool = False,
    ) -> Self:
        """Trains until `self.steps` reaches `total_steps`, give or take one vector step.

        Args:
            total_steps: The total over the agent's life, not the number of further steps.
            run_dir: A folder for settings, metrics, checkpoints and the best policy. With one,
                however the call ends, short of SIGKILL, it leaves a checkpoint to resume from.
            progress: Whether to print the device and show progress.
            callback: Called with the agent at least every 1,000 steps. True stops training.
            loggers: Each is given every row of metrics.
            tensorboard: Whether to write TensorBoard events into `run_dir` too.

        Returns:
            The agent.
        """
        total_steps = step_count(total_steps)
        if tensorboard and run_dir is None:
            raise ValueError("tensorboard=True needs a run_dir to write into")
        if self.steps >= total_steps:
            notify(
                f"the agent has already made {self.steps:,} steps, so train({total_steps:,}) does "
                "nothing; total_steps counts over its whole life, so pass a larger one"
            )
            return self
        run = self.run
        if run.team.index:  # the first process writes and prints for all
            run_dir, progress = None, False
        run.source.reclaim(run.learner)
        with (
            signals.deferred(patient=run.team.size > 1) as received,
            Outputs(run, loggers) as outputs,
        ):
            outputs.callback(run.source.release)
            outputs.open(total_steps, run_dir, tensorboard)
            if progress:
                say(f"Training {type(self).__name__} on {self.device}")
                outputs.attach(Progress(self.steps, total_steps))
            parts = (
                run.learner,
                run.source,
                outputs.write_due,
                run.progress,
                run.config.warmup_steps,
            )
            stop = callback and functools.partial(callback, self)
            try:
                loop.train(*parts, stop, received, alone=run.team.size == 1)
            except (EnvError, DivergedError) as fault:
                kept = f"; the run is saved in {run_dir}" if outputs.rescue(fault) else ""
                raise type(fault)(f"at step {self.steps:,}: {fault}{kept}") from fault.__cause__
            except BaseException as fault:
                if outputs.rescue(fault) and received:
                    self._say_how_to_resume(outputs)
                raise
            outputs.checkpoint()
            if received and outputs.folder:
                self._say_how_to_resume(outputs)
            elif progress and (found := run.finding()):
                say(found)
        return self

    def evaluate(
        self,
        episodes: int = 100,
        *,
        seed: int | None = None,
        max_steps: int | None = None,
        env: EnvLike | None = None,
    ) -> Evaluation:
        """Runs greedy episodes in fresh envs, which does not affect training.

        If you passed an env that a fresh one would differ from, they run in that env, and its open
        episode is closed as truncated.

        Args:
            episodes: How many.
            seed: Episode `i` starts from `seed + i`. By default it follows from the agent's seed.
            max_steps: Where to cut an episode. By default, 10,000 or the env's higher limit.
            env: What to evaluate in, if not more of the training env.
        """
        check_arguments(episodes, seed or 0, max_steps)
        return self.run.evaluate(self.run.learner.snapshot(), episodes, seed, max_steps, env)

    def policy(self) -> Policy:
        """Returns a greedy snapshot, which later training does not change."""
        return self.run.policy()

    def save(self, path: archive.PathLike, *, include_buffer: bool = True) -> None:
        """Writes everything that is needed to go on training to one file, atomically.

        Args:
            path: The file.
            include_buffer: Without replay the file is small, and training goes on from an empty
                buffer and new episodes.
        """
        if not self.run.team.index:
            archive.write(path, self.run.state(include_buffer))

    def close(self) -> None:
        """Closes the envs that the agent made. Training again makes new ones."""
        self.run.source.close()

    def _say_how_to_resume(self, outputs: Outputs) -> None:
        where = shlex.quote(str(outputs.folder and outputs.folder.path))
        command = f"episodic-rl resume {where}{env_flag(self.run.envs.describe())}"
        say(f"Stopped at step {self.steps:,}. Go on with: {command}")


AnyAgent = TypeVar("AnyAgent", bound=Agent)


def load_agent(
    cls: type[AnyAgent],
    path: archive.PathLike,
    env: EnvLike | None,
    env_kwargs: EnvKwargs | None,
    parts: Parts,
    replay: bool = True,
) -> AnyAgent:
    """Returns a saved agent. Without `replay` it reads little, and is good for evaluation."""
    sections = ("policy", "progress", "agent", *(("buffer", "episodes") if replay else ()))
    with archive.reading(saved_file(path), *sections, streamed=True) as saved:
        if "agent" not in saved:
            raise ArchiveError(
                "holds no agent, but only a policy or a buffer; use load_policy, the buffer's "
                "load, or `episodic-rl eval` on its run folder (with --best for best.erl)"
            )
        if (kind := saved["policy"]["kind"]) != cls.KIND.settings.KIND:
            raise ArchiveError(f"holds a {kind} agent, which {cls.__name__} cannot load")
        envs = EnvSource.from_description(saved["agent"]["env"], env, env_kwargs)
        envs.check_spaces(*map(rebuild, saved["policy"]["spaces"]))
        limits = {envs.episode_limit, saved["agent"]["episode_limit"]}
        if len(limits) > 1 and None not in limits and not env_kwargs:
            notify(
                f"the env's step limit is {envs.episode_limit}, but the agent was trained with "
                f"{saved['agent']['episode_limit']}; if that is not meant, pass env_kwargs="
            )
        envs.episode_limit = saved["agent"]["episode_limit"]  # replay was sized by it
        config = cls.KIND.config(saved["policy"], parts)
        config = dataclasses.replace(config, num_envs=saved["agent"]["num_envs"])
        agent = cls.__new__(cls)
        agent.run = cls.KIND.start(envs, config, saved["progress"]["seed"], parts, saved)
    return agent

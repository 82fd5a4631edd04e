"""Classic DQN (Mnih et al. 2015), with double Q, n-step returns and priorities."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from episodic_rl import archive
from episodic_rl.buffers import FrameStackBuffer, TransitionBatch, TransitionBuffer
from episodic_rl.config import DQNConfig
from episodic_rl.envs.source import EnvLike, EnvSource
from episodic_rl.errors import DivergedError, notify
from episodic_rl.runs import schedules
from episodic_rl.runs.acting import Percept
from episodic_rl.runs.agent import Agent
from episodic_rl.runs.state import NETWORK
from episodic_rl.spaces import Spec
from episodic_rl.torch import q_function
from episodic_rl.torch.buffer import TorchBuffer
from episodic_rl.torch.q_function import StackedQ


class DQN(Agent):
    """A feed-forward Q-learning agent, in torch.

    Args:
        env: A Gymnasium id, a function that returns an env, an env, or a vector env.
        config: The settings, whole. Keyword arguments are laid over them.
        env_kwargs: Keyword arguments for the id or the function.
        seed: Seeds the network, the envs, exploration and replay. By default one is drawn.
        network: Your own module, which is trained in place. It maps a batch of observations to
            `[B, actions]`. They are `float32` and nested like the space, with pictures scaled to
            [0, 1], codes one-hot, and stacked frames along axis 1.
        **fields: Any fields of `DQNConfig`.
    """

    config: DQNConfig
    buffer: TransitionBuffer
    _actor: StackedQ
    _KIND, _Q = "classic", StackedQ
    _MORE_UPDATES = "or lower train_every"

    def __init__(
        self,
        env: EnvLike,
        *,
        config: DQNConfig | None = None,
        env_kwargs: Mapping[str, Any] | None = None,
        seed: int | None = None,
        network: nn.Module | None = None,
        **fields: Any,
    ) -> None:
        config, self._own_network = DQNConfig.build(config, fields), network
        self._setup(EnvSource(env, env_kwargs), config, seed)

    @classmethod
    def load(
        cls,
        path: archive.PathLike,
        *,
        env: EnvLike | None = None,
        env_kwargs: Mapping[str, Any] | None = None,
        network: nn.Module | None = None,
    ) -> Self:
        """Returns a saved agent, ready to go on training.

        Args:
            path: A saved file, or a run folder.
            env: The env, if the agent was built with your own and not with an id.
            env_kwargs: Keyword arguments for that env.
            network: A module like the one that the agent was built with, if it was your own.
        """
        return cls._load(path, env, env_kwargs, network)

    def _build(self, **arguments: Any) -> None:
        config, actions = self.config, int(arguments["action_space"].n)
        self.device, self._spec = _device(config.device), Spec(self.observation_space)
        arguments |= {"n_step": config.n_step, "gamma": config.gamma}
        if config.frame_stack > 1:
            self.buffer = FrameStackBuffer(stack=config.frame_stack, **arguments)
        else:
            self.buffer = TransitionBuffer(**arguments)
        self._replay = TorchBuffer(self.buffer, self.device)
        network = self._own_network
        if network is None:
            seed = self._seed_for(NETWORK)
            network = q_function.default_network(self._spec, actions, config, seed)
        elif not isinstance(network, nn.Module):
            raise TypeError(f"network is {network!r}; pass an instance of torch.nn.Module")
        self._actor = StackedQ(network.to(self.device).eval(), self._spec, config, self.device)
        self._check_network(actions)
        self._target = self._actor.frozen()
        self._parameters = [p for p in network.parameters() if p.requires_grad]
        self._optimiser = torch.optim.Adam(self._parameters, fused=True)

    def _check_network(self, actions: int) -> None:
        percept = Percept.first([leaf.low[None].repeat(2, 0) for leaf in self._spec.leaves])
        try:
            shape = self._actor(self._actor.initial(2), percept)[1].shape
        except RuntimeError as error:
            raise ValueError(f"network cannot take {self.observation_space}: {error}") from error
        if shape != (2, actions):
            raise ValueError(f"network returns {shape} for a batch of 2; it must be (2, {actions})")

    def _learn(self) -> float:
        config, progress = self.config, self._progress
        beta = schedules.priority_beta(config, self.steps, progress.span)
        batch = self._replay.sample(config.batch_size, beta=beta)
        wanted = self._targets(batch)
        with self._training():
            q = self._actor.values(self._spec.flatten(batch.obs))
        q = q.gather(1, batch.action[:, None])[:, 0]
        loss = (batch.weight * nn.functional.huber_loss(q, wanted, reduction="none")).mean()
        self._optimiser.zero_grad()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(self._parameters, config.max_grad_norm, foreach=True)
        report = torch.stack([loss, q.mean(), norm]).detach().cpu()
        if not report.isfinite().all():
            self._actor.network.load_state_dict(self._target.network.state_dict())
            raise DivergedError

        # The target moves before the step, so it only takes in weights that gave a finite loss.
        progress.updates += 1
        if progress.updates % config.target_every == 0:
            self._move_target()
        rate = schedules.learning_rate(config, self.steps, progress.span)
        self._optimiser.param_groups[0]["lr"] = float(rate)
        self._optimiser.step()
        progress.tally.add(dict(zip(("loss", "q", "grad_norm"), report.tolist())))
        if config.prioritized:
            self._replay.update_priorities(batch.id, (wanted - q).detach().abs())
        return config.train_every

    @torch.no_grad()
    def _targets(self, batch: TransitionBatch) -> Tensor:
        next_obs = self._spec.flatten(batch.next_obs)
        values = self._target.values(next_obs)
        chooser = self._actor.values(next_obs) if self.config.double_q else values
        if "action_mask" in batch.next_extras:
            chooser = chooser.where(batch.next_extras["action_mask"], -torch.inf)
        best = chooser.argmax(dim=1, keepdim=True)
        return batch.reward + batch.discount * values.gather(1, best)[:, 0]

    @torch.no_grad()
    def _move_target(self) -> None:
        target, online = self._target.network, self._actor.network
        for old, new in zip(target.parameters(), online.parameters()):
            old.lerp_(new, self.config.target_tau)
        for stale, fresh in zip(target.buffers(), online.buffers()):
            stale.copy_(fresh)

    @contextlib.contextmanager
    def _training(self) -> Iterator[None]:
        """Switches on any dropout in a user's network, with a random stream that can be resumed."""
        if self._own_network is None:
            yield
            return
        with q_function.seeded(self._seed_for(NETWORK, self._progress.updates), self.device):
            self._own_network.train()
            yield
            self._own_network.eval()

    def _snapshot(self) -> StackedQ:
        # A soft target is a running average of the network, and so is steadier.
        return (self._target if self.config.target_every == 1 else self._actor).frozen()

    def _learner_state(self) -> dict[str, Any]:
        moments = self._optimiser.state_dict()["state"]
        return {
            "online": q_function.weights_of(self._actor.network),
            "target": q_function.weights_of(self._target.network),
            "optimiser": {
                str(index): {name: tensor.cpu().numpy() for name, tensor in state.items()}
                for index, state in moments.items()
            },
        }

    def _restore_learner(
        self, learner: Mapping[str, Any], buffer: Mapping[str, Any] | None
    ) -> None:
        q_function.set_weights(self._actor.network, learner["online"])
        q_function.set_weights(self._target.network, learner["target"])
        moments = {}
        for index, state in learner["optimiser"].items():
            like = self._parameters[int(index)].detach().cpu().numpy()
            expected = {"step": torch.zeros(()).numpy(), "exp_avg": like, "exp_avg_sq": like}
            state = archive.like(state, expected, "optimiser")
            moments[int(index)] = {name: torch.from_numpy(array) for name, array in state.items()}
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})
        if buffer is not None:
            self.buffer._restore(buffer)

    def _saved_config(self, policy: Mapping[str, Any], code: Any) -> DQNConfig:
        self._own_network = code
        config = q_function.saved_config(policy, code)
        try:
            _device(config.device)
        except ValueError:
            notify(f"the agent was saved with device={config.device!r}; here it uses 'auto'")
            return dataclasses.replace(config, device="auto")
        return config


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        reason = str(error).splitlines()[0]
        raise ValueError(
            f"device is {name!r}, which torch cannot use ({reason}); try 'auto'"
        ) from None

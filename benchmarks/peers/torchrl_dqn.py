"""TorchRL's DQN with an LSTM in the speed benchmark. See `contest.py` for the rules."""

from typing import NamedTuple

import numpy as np
import torch
from contest import Race
from tensordict import TensorDict
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, SliceSampler, TensorDictReplayBuffer
from torchrl.envs import GymWrapper, InitTracker, TransformedEnv
from torchrl.modules import EGreedyModule, LSTMModule, QValueModule, set_recurrent_mode
from torchrl.objectives import DQNLoss, SoftUpdate

ENVS = 16
WIDTH = 64
STEPS_PER_ROUND = 256
UPDATES_PER_ROUND = 8
WARMUP_STEPS = 1000


class Settings(NamedTuple):
    gamma: float
    exploration_steps: int
    slices: int = 32
    slice_length: int = 20
    learning_rate: float = 2e-3


SETTINGS = {
    "RepeatPreviousEasy": Settings(gamma=0.9, exploration_steps=5_000),
    "RepeatFirstEasy": Settings(gamma=0.9, exploration_steps=10_000, slices=16, slice_length=51),
    "PositionOnlyCartPoleEasy": Settings(gamma=0.98, exploration_steps=10_000, learning_rate=1e-3),
    "RepeatPreviousMedium": Settings(
        gamma=0.5, exploration_steps=20_000, slices=8, slice_length=103
    ),
}


def make_networks(env: TransformedEnv) -> tuple[TensorDictSequential, TensorDictSequential]:
    """One Q-network in two forms that share weights: one to act with and one to train."""
    features = env.observation_spec["observation"].shape[-1]
    encoder = nn.Sequential(nn.Linear(features, WIDTH), nn.ReLU())
    lstm = nn.LSTM(WIDTH, WIDTH, batch_first=True)
    head = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, env.action_spec.n))

    def assemble(*memory_keys: str | tuple[str, str]) -> TensorDictSequential:
        return TensorDictSequential(
            TensorDictModule(encoder, ["observation"], ["x"]),
            LSTMModule(lstm=lstm, in_keys=["x", "h", "c"], out_keys=["x", *memory_keys]),
            TensorDictModule(head, ["x"], ["action_value"]),
            QValueModule(action_space="categorical"),
        )

    # The trained form leaves the stored next memory alone, as the target starts from it.
    return assemble(("next", "h"), ("next", "c")), assemble("last_h", "last_c")


def main() -> None:
    race = Race.from_command_line()
    settings = SETTINGS[race.task]
    torch.set_num_threads(1)
    torch.manual_seed(race.seed)
    envs = race.make_envs(ENVS, reward_scale=10)
    env = TransformedEnv(GymWrapper(envs, categorical_action_encoding=True), InitTracker())
    env.set_seed(ENVS * race.seed)
    actor, learner = make_networks(env)
    env.append_transform(actor[1].make_tensordict_primer())
    explore = EGreedyModule(
        env.action_spec, eps_init=1.0, eps_end=0.05, annealing_num_steps=settings.exploration_steps
    )
    collector = Collector(
        env, TensorDictSequential(actor, explore), frames_per_batch=STEPS_PER_ROUND
    )
    replay = TensorDictReplayBuffer(
        storage=LazyTensorStorage(100_000, ndim=2),
        sampler=SliceSampler(
            slice_len=settings.slice_length,
            traj_key=("collector", "traj_ids"),
            strict_length=False,
            cache_values=True,
        ),
        batch_size=settings.slices * settings.slice_length,
    )
    loss = DQNLoss(learner, action_space="categorical", double_dqn=True)
    loss.make_value_estimator(gamma=settings.gamma)
    target = SoftUpdate(loss, tau=0.05)
    optimizer = torch.optim.Adam(loss.parameters(), settings.learning_rate, fused=True)

    def update() -> None:
        batch = replay.sample()
        # Without this, the target's memory would run on from one slice into the next.
        batch["next", "is_init"] = batch["is_init"]
        with set_recurrent_mode(True):
            loss(batch)["loss"].backward()
        optimizer.step()
        optimizer.zero_grad()
        target.step()

    @torch.no_grad()
    def act(obs: np.ndarray, memory: dict | None) -> tuple[np.ndarray, dict]:
        first = torch.full((len(obs), 1), memory is None)
        step = TensorDict({"observation": obs, "is_init": first, **(memory or {})}, [len(obs)])
        step = actor(step)
        return step["action"].numpy(), dict(step["next"])

    steps = 0
    for rollout in collector:
        steps += STEPS_PER_ROUND
        replay.extend(rollout.exclude("x", "action_value", "chosen_action_value"))
        explore.step(STEPS_PER_ROUND)
        if steps >= WARMUP_STEPS:
            for _ in range(UPDATES_PER_ROUND):
                update()
        if race.check(steps, lambda: race.play(act)):
            break
    collector.shutdown()


if __name__ == "__main__":
    main()

"""sb3-contrib's RecurrentPPO in the speed benchmark. See `contest.py` for the rules."""

from typing import Any, NamedTuple

import numpy as np
import torch
from contest import Race
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize


class Settings(NamedTuple):
    gamma: float
    envs: int = 16
    epochs: int = 6
    learning_rate: float = 2e-3
    gae_lambda: float = 0.5


SETTINGS = {
    "RepeatPreviousEasy": Settings(gamma=0.9),
    "RepeatFirstEasy": Settings(gamma=0.9),
    "PositionOnlyCartPoleEasy": Settings(
        gamma=0.98, envs=8, epochs=20, learning_rate=1e-3, gae_lambda=0.8
    ),
    "RepeatPreviousMedium": Settings(gamma=0.5),
}


def main() -> None:
    race = Race.from_command_line()
    settings = SETTINGS[race.task]
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    envs = VecNormalize(DummyVecEnv([race.make_env] * settings.envs), gamma=settings.gamma)
    model = RecurrentPPO(
        "MlpLstmPolicy",
        envs,
        n_steps=32,
        batch_size=256,
        n_epochs=settings.epochs,
        learning_rate=settings.learning_rate,
        gamma=settings.gamma,
        gae_lambda=settings.gae_lambda,
        policy_kwargs={
            "lstm_hidden_size": 64,
            "net_arch": [64],
            "activation_fn": torch.nn.ReLU,
            "ortho_init": False,
        },
        seed=race.seed,
        device="cpu",
    )

    def act(obs: np.ndarray, memory: Any) -> tuple[np.ndarray, Any]:
        return model.predict(envs.normalize_obs(obs), memory, deterministic=True)

    def keep_going(*_: Any) -> bool:
        # Only the first step of a rollout follows an update.
        updated = model.rollout_buffer.pos == 0
        return not (updated and race.check(model.num_timesteps, lambda: race.play(act)))

    model.learn(10**9, callback=keep_going)


if __name__ == "__main__":
    main()

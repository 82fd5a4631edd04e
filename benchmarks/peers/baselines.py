"""stable-baselines3 and its kin, as their users would run them."""

import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from harness.stopwatch import Stopwatch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

PLANNED_STEPS, STAGE_ENVS = 10**6, 20
# RL Baselines3 Zoo's settings, in hyperparams/dqn.yml. Epsilon falls over as many steps as there.
ACROBOT: dict[str, Any] = {
    "learning_rate": 6.3e-4,
    "batch_size": 128,
    "buffer_size": 50_000,
    "learning_starts": 0,
    "target_update_interval": 250,
    "train_freq": 4,
    "gradient_steps": -1,
    "exploration_fraction": 12_000 / PLANNED_STEPS,
    "exploration_final_eps": 0.1,
}
CARTPOLE: dict[str, Any] = {
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1_000,
    "target_update_interval": 10,
    "train_freq": 256,
    "gradient_steps": 128,
    "exploration_fraction": 8_000 / PLANNED_STEPS,
    "exploration_final_eps": 0.04,
}
ZOO = {"Acrobot-v1": ACROBOT, "LunarLander-v3": ACROBOT, "CartPole-v1": CARTPOLE}


def tuned_dqn(env: str, seed: int, episodes: int, watch: Stopwatch) -> None:
    """Trains until the watch says that the race is over."""
    network = {"net_arch": [256, 256]}
    model = DQN("MlpPolicy", env, seed=seed, device="cpu", policy_kwargs=network, **ZOO[env])

    def score() -> Any:
        return evaluate_policy(model, make_vec_env(env, episodes, seed=10**6), episodes)[0]

    model.learn(PLANNED_STEPS, callback=lambda *_: not watch.over(model.num_timesteps, score))


def sbx_sac(env: str, seed: int, episodes: int, watch: Stopwatch) -> None:
    """Likewise, with SBX's defaults."""
    from sbx import SAC

    model, stage = SAC("MlpPolicy", env, seed=seed), gym.make(env)

    def score() -> float:
        return float(evaluate_policy(model, stage, episodes, warn=False)[0])

    while not watch.over(model.learn(1_000, reset_num_timesteps=False).num_timesteps, score):
        pass


def as_vector(env: gym.Env) -> gym.Env:
    """Returns an env that shows one vector, with its categories one-hot, and no text."""
    if "mission" in getattr(env.observation_space, "keys", list)():
        env = gym.wrappers.FilterObservation(env, ["image", "direction"])
    return gym.wrappers.FlattenObservation(env)


def untuned_ppo(make: Callable[[], gym.Env], seed: int, seconds: float, episodes: int) -> dict:
    """Trains RecurrentPPO until the process has used some CPU time.

    Its return is the better of its greedy policy's and its sampling one's.
    """
    from sb3_contrib import RecurrentPPO

    envs = VecNormalize(DummyVecEnv([lambda: as_vector(make())]))
    model = RecurrentPPO("MlpLstmPolicy", envs, seed=seed, device="cpu")
    model.learn(10**9, callback=lambda *_: time.process_time() < seconds)
    fresh = DummyVecEnv([lambda: as_vector(make())] * STAGE_ENVS)
    stage = VecNormalize(fresh, training=False, norm_reward=False)
    stage.obs_rms = envs.obs_rms
    stage.seed(10**6)
    returns = [evaluate_policy(model, stage, episodes, greedy, warn=False)[0] for greedy in (1, 0)]
    return {"return": round(float(max(returns)), 4), "steps_made": model.num_timesteps}

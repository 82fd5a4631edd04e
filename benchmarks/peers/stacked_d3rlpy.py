"""d3rlpy on stacked frames, for `head_start.py`: `python SCRIPT DATA.npz ENV_JSON UPDATES SEED`.

It sees its last four observations. It uses DiscreteCQL, or IQL for continuous actions.
"""

import json
import sys
import time
from pathlib import Path

import d3rlpy
import gymnasium as gym
import numpy as np
import torch
from d3rlpy.preprocessing import StandardObservationScaler

sys.path += [str(folder) for folder in Path(__file__).resolve().parents[1:3]]
import episodic_rl  # noqa: F401 (registers the tasks, which need neither JAX nor an install)

FRAMES, EPISODES = 4, 100


def stacked(obs: np.ndarray) -> np.ndarray:
    """Returns a stack for each observation. The first is repeated to fill the earliest stacks."""
    rows = np.pad(obs, ((FRAMES - 1, 0), (0, 0)), "edge")
    return np.hstack([rows[n : n + len(obs)] for n in range(FRAMES)], dtype="f")


def episodes(data: dict[str, np.ndarray]) -> list[d3rlpy.dataset.Episode]:
    ends, found = data["lengths"].cumsum(), []
    parts = [np.split(data[name], ends[:-1]) for name in ("action", "reward")]
    parts += [np.split(data["obs"], (data["lengths"] + 1).cumsum()[:-1]), data["terminated"]]
    for action, reward, obs, terminated in zip(*parts):
        columns = stacked(obs)[:-1], action.reshape(len(action), -1), reward[:, None]
        found.append(d3rlpy.dataset.Episode(*columns, bool(terminated)))
    return found


def play(agent: d3rlpy.algos.QLearningAlgoBase, envs: list[gym.Env]) -> float:
    scale = getattr(envs[0].action_space, "high", 1)  # the data's actions are in [-1, 1]
    live, total = {env: [env.reset(seed=10**6 + n)[0]] for n, env in enumerate(envs)}, 0.0
    while live:
        stacks = [stacked(np.array(seen[-FRAMES:]))[-1] for seen in live.values()]
        for (env, seen), action in zip(list(live.items()), agent.predict(np.stack(stacks))):
            obs, reward, terminated, truncated, _ = env.step(scale * action)
            total += float(reward)
            seen.append(obs)
            if terminated or truncated:
                del live[env]
    return total / len(envs)


def main() -> None:
    path, about, updates, seed = sys.argv[1:]
    id, kwargs = json.loads(about)
    torch.set_num_threads(1)
    d3rlpy.seed(int(seed))
    envs = [gym.make(id, **kwargs) for _ in range(EPISODES)]
    data, space = dict(np.load(path)), envs[0].action_space
    shared = {"batch_size": 256, "observation_scaler": StandardObservationScaler()}
    if isinstance(space, gym.spaces.Discrete):
        size = int(space.n)
        config = d3rlpy.algos.DiscreteCQLConfig(
            learning_rate=1e-3, target_update_interval=50, **shared
        )
    else:
        size, rates = space.shape[0], {"actor_learning_rate": 1e-3, "critic_learning_rate": 1e-3}
        scaler = d3rlpy.preprocessing.StandardRewardScaler()
        config = d3rlpy.algos.IQLConfig(tau=0.05, reward_scaler=scaler, **rates, **shared)
    found = d3rlpy.dataset.ReplayBuffer(
        d3rlpy.dataset.InfiniteBuffer(), episodes=episodes(data), action_size=size
    )
    agent, quiet = config.create(), d3rlpy.logging.NoopAdapterFactory()
    agent.fit(found, int(updates), int(updates), logger_adapter=quiet, show_progress=False)
    seconds = time.process_time()
    print(json.dumps({"return": play(agent, envs), "seconds": seconds}))


if __name__ == "__main__":
    main()

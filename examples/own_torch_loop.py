"""Your own DQN loop in torch, with the replay buffer as the only part from this library."""

import argparse
import copy

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from episodic_rl.buffers import TransitionBuffer
from episodic_rl.torch import TorchBuffer


def main(total_steps: int, seed: int, device: str) -> None:
    """Trains on CartPole with three-step returns and prioritised replay."""
    torch.manual_seed(seed)
    torch.set_num_threads(1)  # the network is too small to gain from more
    rng = np.random.default_rng(seed)
    env = gym.make("CartPole-v1")
    spaces = env.observation_space, env.action_space
    buffer = TorchBuffer(
        TransitionBuffer(50_000, *spaces, n_step=3, prioritized=True, seed=seed), device
    )
    network = nn.Sequential(
        nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2)
    ).to(device)
    target = copy.deepcopy(network)
    optimizer = torch.optim.Adam(network.parameters(), lr=1e-3)

    obs, _ = env.reset(seed=seed)
    buffer.start(obs)
    returns, total = [], 0.0
    for step in range(1, total_steps + 1):
        if rng.random() < max(0.02, 1 - step / 5_000):
            action = rng.integers(2)
        else:
            with torch.no_grad():
                action = network(torch.as_tensor(obs, device=device)).argmax().item()
        obs, reward, terminated, truncated, _ = env.step(action)
        buffer.add(action, obs, reward, terminated, truncated)
        total += reward
        if terminated or truncated:
            returns.append(total)
            total = 0.0
            obs, _ = env.reset()
            buffer.start(obs)

        if step % 4 == 0 and buffer.can_sample(500):
            batch = buffer.sample(128)
            with torch.no_grad():
                goal = batch.reward + batch.discount * target(batch.next_obs).amax(dim=1)
            value = network(batch.obs).gather(1, batch.action[:, None]).squeeze(1)
            losses = nn.functional.huber_loss(value, goal, reduction="none")
            optimizer.zero_grad()
            (batch.weight * losses).mean().backward()
            optimizer.step()
            buffer.update_priorities(batch.id, (value - goal).abs())
        if step % 250 == 0:
            target.load_state_dict(network.state_dict())
        if returns and (step % 5_000 == 0 or step == total_steps):
            print(f"step {step:,}: mean return of the last episodes {np.mean(returns[-10:]):.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--total-steps", type=int, default=30_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    main(**vars(parser.parse_args()))

"""Runs an exported pole-balancing policy with only onnxruntime, NumPy and Gymnasium.

episodic-rl train episodic_rl/HiddenVelocityCartPole-v0 --total-steps 50000 --run-dir pole
episodic-rl export pole
python examples/onnx_loop.py pole/policy.onnx
"""

import sys

import gymnasium as gym
import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
carry_size = next(x.shape[1] for x in session.get_inputs() if x.name == "carry")
env, returns = gym.make("CartPole-v1", max_episode_steps=200), np.zeros(20)

for episode in range(len(returns)):
    obs, _ = env.reset(seed=episode)
    carry, action = np.zeros((1, carry_size), np.float32), np.zeros(1, np.int64)
    reward, is_first, ended = 0.0, True, False
    while not ended:
        inputs = {
            "obs": obs[None, ::2],  # a batch of one, without the velocities
            "prev_action": action,
            "prev_reward": np.array([reward], np.float32),
            "is_first": np.array([is_first]),
            "carry": carry,
        }
        action, carry = session.run(["action", "next_carry"], inputs)
        obs, reward, terminated, truncated, _ = env.step(action[0])
        is_first, ended = False, terminated or truncated
        returns[episode] += reward

print(f"Mean return {returns.mean():.2f}")

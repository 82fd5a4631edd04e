"""From the logs of a sloppy script to a better policy, without a step of training in the env."""

import argparse

import numpy as np

import episodic_rl as erl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--episodes", type=int, default=300)
parser.add_argument("--updates", type=int, default=3_000)
args = parser.parse_args()

ENV = "episodic_rl/HiddenVelocityCartPole-v0"


class Script:
    """Pushes the cart under the pole, but half the time at random."""

    rng = np.random.default_rng(0)

    def reset(self) -> None:
        self.angle = 0.0

    def act(self, obs: np.ndarray) -> int:
        spin, self.angle = obs[1] - self.angle, obs[1]
        return int(self.rng.integers(2) if self.rng.random() < 0.5 else self.angle + 5 * spin > 0)


logs = erl.record(ENV, Script(), episodes=args.episodes)
print(f"The script: return {np.mean([episode['reward'].sum() for episode in logs]):.1f}")

erl.enable_compilation_cache()
agent = erl.RecurrentDQN.from_dataset(logs, seed=0).fit(args.updates)
print("Learned from its logs:", agent.evaluate(env=ENV))

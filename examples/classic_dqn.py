"""Train classic DQN on CartPole, which is fully observed and so needs no memory."""

import argparse

from episodic_rl.torch import DQN

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--env", default="CartPole-v1", help="a Gymnasium id")
parser.add_argument("--total-steps", type=int, default=100_000)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

agent = DQN(args.env, seed=args.seed)
agent.train(args.total_steps)
print("Final evaluation:", agent.evaluate(episodes=100))

"""Train classic DQN on stacks of frames. Try --frame-stack 1: one frame does not show motion."""

import argparse

import gymnasium as gym

from episodic_rl.torch import DQN

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--env", default="episodic_rl/PixelCatch-v0", help="or ALE/Pong-v5")
parser.add_argument("--total-steps", type=int, default=20_000, help="Pong needs a million")
parser.add_argument("--side", type=int, default=44, help="of an Atari frame; the paper has 84")
parser.add_argument("--frame-stack", type=int, default=4)
parser.add_argument("--episodes", type=int, default=100, help="to evaluate on")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()


def make_atari() -> gym.Env:
    """Returns a game as small grey frames, four emulator frames apart."""
    game = gym.make(f"ale_py:{args.env}", frameskip=1)
    return gym.wrappers.AtariPreprocessing(game, screen_size=args.side)


if args.env.startswith("ALE/"):
    settings = {"hidden_size": 256, "learning_rate": 3e-4, "batch_size": 32, "train_every": 4}
    settings |= {"target_tau": 1.0, "target_every": 500, "epsilon_steps": 100_000}
    agent = DQN(make_atari, frame_stack=args.frame_stack, seed=args.seed, **settings)
else:
    agent = DQN(args.env, frame_stack=args.frame_stack, seed=args.seed)
agent.train(args.total_steps)
print("Final evaluation:", agent.evaluate(args.episodes))

"""Train several seeds at once, with the env, replay and learning all in one jitted call."""

import argparse

import episodic_rl as erl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--total-steps", type=int, default=20_000)
parser.add_argument("--seeds", type=int, default=4, help="how many")
parser.add_argument("--run-dir", help="where to write metrics, for: episodic-rl plot RUN_DIR")
args = parser.parse_args()

erl.enable_compilation_cache()
runs = erl.train_on_device(
    "episodic_rl/MemoryChain-v0",
    args.total_steps,
    seeds=range(args.seeds),
    env_kwargs={"length": 10},
    epsilon_end=0.01,
    run_dir=args.run_dir,
)
for run in runs:
    print(f"seed {run.seed}: return {run.metrics['return'][-1]:.2f} at the end of training")

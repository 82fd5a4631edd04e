"""`RecurrentDQN` in the speed benchmark: one configuration for every task. See `contest.py`."""

from contest import EPISODES, Race

import episodic_rl as erl


def main() -> None:
    race = Race.from_command_line()
    agent = erl.RecurrentDQN(
        race.env_id, seed=race.seed, use_previous_action=False, use_previous_reward=False
    )

    def evaluate() -> float:
        return agent.evaluate(EPISODES, seed=1_000_000 * (race.seed + 1) + agent.steps).mean

    # No update is in flight while a callback runs, so none goes untimed.
    agent.train(1_000_000, progress=False, callback=lambda _: race.check(agent.steps, evaluate))


if __name__ == "__main__":
    main()

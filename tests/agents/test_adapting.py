"""The default agent finds out what a task needs."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import episodic_rl as erl
from episodic_rl.policies import selection
from episodic_rl.policies.actor import StepInputs
from episodic_rl.policies.behaviour import Behaviour
from episodic_rl.runs.folder import read_metrics
from tests.support import CHAIN, Loop, small_agent

ARMS = selection.arms_for(erl.RecurrentConfig())


def refitted(score, trials=300):
    rng, shares = np.random.default_rng(0), selection.first_shares(ARMS)
    arm, random = rng.integers(len(ARMS), size=trials), rng.random(trials) / 3
    end = np.linspace(9_000, 10_000, trials)
    rows = np.float32([arm, random, end, score(arm, random, end, rng.normal(size=trials))]).T
    for _ in range(30):
        shares = selection.refit(ARMS, shares, rows, 10_000)
    return shares


def test_the_best_arm_is_found_despite_exploration_and_progress():
    shares = refitted(
        lambda arm, random, end, noise: (arm == 4) - 9 * random + end / 200 + noise / 3
    )
    assert shares[4] > 0.6  # it began with a twelfth


def test_memory_has_to_prove_itself():
    assert refitted(lambda arm, random, end, noise: noise).argmax() == len(ARMS) - 1
    np.testing.assert_array_equal(
        refitted(lambda arm, *_: 0 * arm - 200), selection.first_shares(ARMS)
    )


def test_gamma_is_the_longest_horizon():
    assert {arm.gamma for arm in selection.arms_for(erl.RecurrentConfig(gamma=0.5))} == {0, 0.5}


def run(behaviour, steps, epsilon, reward=0.0):
    """Returns the state after endless episodes, and the actions. The greedy one is 0."""
    rng, count, actions = np.random.default_rng(0), len(behaviour.arm), []
    values, no = np.tile(-np.arange(50.0), (count, 1)), np.zeros(count, bool)
    for step in range(steps):
        chances = behaviour.epsilon(np.full(count, epsilon))
        behaviour, scores = behaviour.explore(
            values, rng.random(count), rng.random(values.shape), chances
        )
        inputs = StepInputs([], None, np.zeros(count), no)
        behaviour, over = behaviour.observe(inputs, np.full(count, reward), ~no, no, no)
        behaviour = behaviour.next_trials(over, step + 1, rng.random(count))
        actions.append(scores.argmax(axis=1))
    return behaviour, np.array(actions)


def test_searches_hold_their_actions_and_stay_random_until_there_is_a_signal():
    first = Behaviour.first(ARMS, 16, 50)
    _, actions = run(first, 300, 0.1)
    assert (actions[:, 1::2] > 0).mean() > 0.95
    after, actions = run(first, 1_500, 0.1, reward=1.0)
    plain, searching = actions[:, ::2], actions[:, 1::2]
    assert [(plain > 0).mean(), (searching > 0).mean()] == pytest.approx([0.1, 0.1], abs=0.03)
    repeats = [(x[1:] == x[:-1])[x[1:] > 0].mean() for x in (plain, searching)]
    assert repeats[0] < 0.05 < 0.6 < repeats[1]
    assert after.trials[after.trials[:, 2] > 0, 3].tolist() == [1_000] * 16  # endless ones are cut


class Corridor(gym.Env):
    """Fully observed. Action 1 leads on to the goal, and action 0 back to the start."""

    observation_space, action_space = spaces.Discrete(20), spaces.Discrete(2)
    max_episode_length = 30

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.time = 0
        return 0, {}

    def step(self, action):
        self.place, self.time = (self.place + 1) * int(action), self.time + 1
        return self.place, float(self.place == 19), self.place == 19, self.time == 30, {}


def test_a_goal_that_takes_sustained_effort_is_found():
    agent = small_agent("recurrent", Corridor, adapt=True, epsilon_steps=1_000).train(6_000)
    assert agent.evaluate(2).mean == 1


def test_the_user_is_told_that_memory_is_needless(capsys):
    agent = small_agent("recurrent", Loop, adapt=True, epsilon_steps=500).train(4_000)
    assert agent.evaluate(2).mean == 3
    assert "Memory adds nothing here" in capsys.readouterr().out
    assert "Memory adds nothing here" in str(erl.memory_report(agent, episodes=2))


def test_memory_is_chosen_where_it_helps_and_a_saved_policy_keeps_the_choice(tmp_path):
    agent = small_agent(
        "recurrent", CHAIN, env_kwargs={"length": 3}, adapt=True, epsilon_steps=1_000
    )
    agent.train(6_000, run_dir=tmp_path, progress=False)
    assert read_metrics(tmp_path)["memory_helps"][-1] > 0.9
    assert agent.run.evaluate(erl.load_policy(tmp_path).q, 20).mean == 1

"""Short, real runs."""

import functools

import gymnasium as gym
import numpy as np
import pytest

import episodic_rl as erl
from tests.support import BOTH, CHAIN, Loop, small_agent, values


def test_the_defaults_solve_a_popgym_task_and_the_report_finds_its_lag(tmp_path):
    agent = erl.RecurrentDQN("popgym-RepeatPreviousEasy-v0", seed=0).train(12_000, progress=False)
    assert agent.evaluate(32).mean > 0.95
    report = erl.memory_report(agent, episodes=16)
    assert report.lag == report.sensitivity.argmax() == 3
    assert "remembers 3 steps back" in str(report)
    report.plot(tmp_path / "memory.png")
    assert (tmp_path / "memory.png").stat().st_size > 10_000


@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize(
    ("terminates", "truncation_is_terminal", "expected"),
    [(True, False, [0.75, 1.75]), (False, False, [1, 2])],
)
def test_learned_values_are_the_true_ones(kind, terminates, truncation_is_terminal, expected):
    own = (
        {"trace": "watkins", "core": "none"}
        if kind == "recurrent"
        else {"n_step": 1, "train_every": 4}
    )
    own |= (
        {"use_previous_action": False, "use_previous_reward": False} if kind == "recurrent" else {}
    )
    own |= {"batch_size": 16, "gamma": 0.5, "learning_rate": 5e-3}
    agent = small_agent(kind, functools.partial(Loop, terminates), **own).train(
        2_500, progress=False
    )
    np.testing.assert_allclose(values(agent, [0])[0], expected, atol=0.05)
    assert erl.memory_report(agent, episodes=4).lag == 0


@pytest.mark.parametrize(("reward", "obs"), [(0.01, 1e4), (1_000, 1e-4)])
def test_the_scale_of_rewards_and_observations_does_not_matter(reward, obs):
    def make():
        env = gym.wrappers.TransformReward(gym.make(CHAIN, length=3), lambda r: r * reward)
        space = gym.spaces.Box(-np.inf, np.inf, (3,))
        return gym.wrappers.TransformObservation(env, lambda o: (o + 5) * np.float32(obs), space)

    agent = small_agent("recurrent", make, batch_size=16).train(3_000, progress=False)
    assert agent.evaluate(20).mean == pytest.approx(reward)


def test_without_memory_the_chain_is_a_guess():
    agent = small_agent(
        "recurrent", CHAIN, env_kwargs={"length": 3}, core="none", use_previous_action=False
    )
    assert abs(agent.train(3_000, progress=False).evaluate(100).mean) < 0.3


@pytest.mark.parametrize(
    ("preset", "sizes"), [("r2d2", {"sequence_len": 3, "burn_in": 1}), ("drqn", {})]
)
def test_the_presets_learn(preset, sizes):
    config = erl.RecurrentConfig.preset(
        preset, **sizes, batch_size=8, target_every=5, learning_rate=5e-3
    )
    agent = erl.RecurrentDQN(CHAIN, env_kwargs={"length": 3}, config=config, hidden_size=16, seed=0)
    assert agent.train(5_000, progress=False).evaluate(20).mean == 1

"""Goals, and relabelling them."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import episodic_rl as erl
from episodic_rl.buffers.hindsight import Hindsight
from episodic_rl.envs.goals import reward_function
from episodic_rl.envs.source import EnvSource
from episodic_rl.errors import Notice
from tests.support import assert_same_state


class Bits(gym.Env):
    """Bit flipping (Andrychowicz et al. 2017). The last action flips none, and costs 0.25."""

    def __init__(self, bits=3, terminates=False):
        goal, self.terminates, self.max_episode_length = spaces.Box(0, 1, (bits,)), terminates, bits
        self.observation_space = spaces.Dict(achieved_goal=goal, desired_goal=goal)
        self.action_space = spaces.Discrete(bits + 1)

    def compute_reward(self, achieved, desired, info):
        return -np.float32((achieved != desired).any(axis=-1))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.max_episode_length))
        self.time = 0
        return self.observe(), {}

    def observe(self):
        return {"achieved_goal": np.float32(self.bits), "desired_goal": np.float32(self.goal)}

    def step(self, action):
        self.bits, self.time = self.bits ^ (np.arange(len(self.bits)) == action), self.time + 1
        reward = self.compute_reward(self.bits, self.goal, {})
        flags = self.terminates and reward == 0, self.time == len(self.bits)
        return (
            self.observe(),
            reward - 0.25 * (action == len(self.bits)),
            *flags,
            {"success": reward == 0},
        )


@pytest.mark.parametrize("terminates", [False, True])
@pytest.mark.parametrize(("length", "burn_in"), [(12, 0), (2, 0), (1, 1)])
def test_a_relabelled_row_is_what_the_env_would_have_given(terminates, length, burn_in):
    env = Bits(terminates=terminates)
    env.action_space.seed(0)
    sizes = {"sequence_len": length, "burn_in": burn_in, "pack": True, "carry_size": 1, "seed": 0}
    buffer = erl.EpisodicBuffer(1_000, env.observation_space, env.action_space, **sizes)
    for episode in erl.record(env, lambda _: env.action_space.sample(), 100):
        buffer.add_episode(*(episode[name] for name in ("obs", "action", "reward", "terminated")))
    buffer.carries[:] = 1
    batch = buffer.sample(200)
    goals = batch.obs["desired_goal"].copy()
    relabelling = Hindsight(reward_function(EnvSource(env)), burn_in)
    relabelling.relabel(batch, np.random.default_rng(0))

    achieved, desired, mask = batch.obs["achieved_goal"], batch.obs["desired_goal"], batch.mask
    changed, reached = (desired != goals).any(axis=-1), (achieved == desired).all(axis=-1)
    assert 0.5 < changed[:, 1:][mask].mean() < 0.8
    assert (desired[:, 1:] == desired[:, :-1])[mask].all()
    np.testing.assert_array_equal(
        batch.reward[mask], (reached[:, 1:] - 1 - 0.25 * (batch.action == 3))[mask]
    )
    np.testing.assert_array_equal(batch.terminated[mask], reached[:, 1:][mask] & terminates)
    assert not (batch.terminated[:, :-1] & mask[:, :-1] & mask[:, 1:]).any()
    assert not batch.carry[changed[:, 0]].any()
    assert batch.is_first[changed[:, 0], 0].all()


def test_it_is_on_by_itself_and_resumes_exactly(tmp_path):
    def trained(steps, **fields):
        kwargs = {"bits": 10, "terminates": True}
        agent = erl.RecurrentDQN(Bits, env_kwargs=kwargs, seed=0, core="mingru", **fields)
        return agent.train(steps, progress=False)

    agent, without = trained(12_000), trained(12_000, hindsight=False)
    assert agent.evaluate(50).success_rate > 0.7
    assert agent.run.progress.updates / without.run.progress.updates == pytest.approx(5, rel=0.05)
    assert without.train(24_000, progress=False).evaluate(50).success_rate < 0.3
    agent.save(tmp_path / "a.erl")
    loaded = erl.RecurrentDQN.load(tmp_path / "a.erl", env=Bits)
    assert_same_state(*(x.train(12_300, progress=False) for x in (agent, loaded)))


def test_a_reward_function_may_take_one_pair_but_not_need_its_info():
    (env := Bits()).compute_reward = lambda a, b, info: -float(np.linalg.norm(a - b))
    rewards = reward_function(EnvSource(env))(np.float32([[0, 0, 0], [3, 4, 0]]), np.zeros((2, 3)))
    assert rewards.tolist() == [0, -5]
    env.compute_reward = lambda a, b, info: info["contact"]
    with pytest.warns(Notice, match="no hindsight.*contact"):
        assert reward_function(EnvSource(env)) is None


def test_relabelled_rewards_pass_through_the_envs_reward_wrappers():
    scaled = gym.wrappers.TransformReward(Bits(), lambda reward: 0.1 * reward + 2)
    rewards = reward_function(EnvSource(scaled))(np.eye(3, dtype="f"), np.float32([[1, 0, 0]] * 3))
    assert rewards == pytest.approx([2, 1.9, 1.9])
    timed = type("Timed", (gym.RewardWrapper,), {"reward": lambda own, x: x - own.unwrapped.time})
    with pytest.warns(Notice, match="Timed goes by more"):
        assert reward_function(EnvSource(timed(Bits()))) is None
    with pytest.warns(Notice, match="NormalizeReward"):
        assert reward_function(EnvSource(gym.wrappers.NormalizeReward(scaled))) is None

"""Rebuilt stacks are bit-equal to those of the envs that stack."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import FrameStackObservation

from episodic_rl.buffers import FrameStackBuffer, VectorWriter


def assert_draws_only(buffer, steps):
    """The reward of each written step is its index in `steps`. Returns the indices drawn."""
    count = max(n for n in range(len(buffer) + 1) if buffer.can_sample(n))
    assert count >= len(buffer) - buffer.num_envs * (buffer.stack - 1)
    batch = buffer.sample(count, replace=False)
    drawn = batch.reward.astype(int).tolist()
    for index, obs, next_obs in zip(drawn, batch.obs, batch.next_obs):
        assert (obs.shape, obs.dtype) == (steps[index][0].shape, steps[index][0].dtype)
        assert (obs.tobytes(), next_obs.tobytes()) == tuple(s.tobytes() for s in steps[index])
    return drawn


@pytest.mark.parametrize("stacked_input", [False, True])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("padding", "theirs"), [("repeat", "reset"), ("zero", "zero")])
@pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-v1"])
def test_stacks_equal_frame_stack_observation(name, padding, theirs, channels_last, stacked_input):
    plain = gym.make(name, max_episode_steps=12)
    env = FrameStackObservation(plain, 3, padding_type=theirs)
    space = env.observation_space

    def turn(stack):
        return stack.T if channels_last else stack

    if isinstance(space, spaces.Box):
        space = spaces.Box(turn(space.low), turn(space.high))
    buffer = FrameStackBuffer(
        30,
        space if stacked_input else plain.observation_space,
        env.action_space,
        stack=3,
        padding=padding,
        channels_last=channels_last,
        stacked_input=stacked_input,
    )
    given = turn if stacked_input else lambda stack: stack[-1]
    steps, ended = [], True
    for index in range(80):
        if ended:
            obs, _ = env.reset(seed=index)
            buffer.start(given(obs))
        np.testing.assert_array_equal(buffer.current_stack(), turn(obs), strict=True)
        next_obs, _, terminated, truncated, _ = env.step(1)
        buffer.add(1, given(next_obs), index, terminated, truncated)
        steps.append((turn(obs), turn(next_obs)))
        obs, ended = next_obs, terminated or truncated
        if index % 8 == 0:
            assert_draws_only(buffer, steps)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_stacks_equal_those_of_pong(mode):
    ale = pytest.importorskip("ale_py.vector_env")
    envs = ale.AtariVectorEnv(
        "pong", 2, max_num_frames_per_episode=100, noop_max=20, autoreset_mode=mode
    )
    spaces = envs.single_observation_space, envs.single_action_space
    buffer = FrameStackBuffer(80, *spaces, num_envs=2, padding="zero", stacked_input=True)
    writer, rng = VectorWriter(buffer, envs), np.random.default_rng(0)
    obs, infos = envs.reset(seed=0)
    writer.start(obs, infos)
    steps, finals, drawn = [], set(), set()
    for index in range(90):
        actions, before = rng.integers(6, size=2), obs.copy()
        obs, _, terminated, truncated, infos = envs.step(actions)
        writer.add(actions, obs, [2 * index, 2 * index + 1], terminated, truncated, infos)
        for env, ended in enumerate(terminated | truncated):
            final = ended and mode is AutoresetMode.SAME_STEP
            steps.append((before[env], (infos["final_obs"] if final else obs)[env].copy()))
            finals |= {2 * index + env} if ended else set()
            np.testing.assert_array_equal(buffer.current_stack(env), obs[env])
        if index % 10 == 9:
            drawn.update(assert_draws_only(buffer, steps))
    envs.close()
    assert len(finals & drawn) >= 6


def test_stacks_that_could_not_be_rebuilt_are_refused():
    buffer = FrameStackBuffer(9, spaces.Box(0, 9, (2,)), spaces.Discrete(2), stacked_input=True)
    buffer.start([1, 1])
    before = copy.deepcopy(buffer.state())
    with pytest.raises(ValueError, match="not padded as padding='repeat'"):
        buffer.start([0, 1])
    with pytest.raises(ValueError, match="moved on by one frame"):
        buffer.add(0, [2, 3], 0, False, False)
    with pytest.raises(ValueError, match="moved on by one frame"):
        buffer.add_episode([[1, 1], [1, 2], [3, 4]], [0, 0], [0, 0], True)
    np.testing.assert_equal(buffer.state(), before)


def test_there_is_no_current_stack_before_the_first_frame():
    with pytest.raises(RuntimeError, match="call start"):
        FrameStackBuffer(9, spaces.Discrete(2), spaces.Discrete(2)).current_stack()

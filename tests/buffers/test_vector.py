"""A vector env's steps become the same real transitions, however it resets."""

import copy
import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from episodic_rl.buffers import EpisodicBuffer, TransitionBuffer, VectorWriter
from tests.buffers.counting import Counting


def collect(envs, buffer, steps):
    writer = VectorWriter(buffer, envs)
    writer.start(*envs.reset(seed=0))
    for _ in range(steps):
        actions = np.ones(envs.num_envs, int)
        step = envs.step(actions)
        writer.add(actions, *step)
        ended = step[2] | step[3]
        if envs.metadata["autoreset_mode"] is AutoresetMode.DISABLED and ended.any():
            writer.start(*envs.reset(options={"reset_mask": ended}), mask=ended)
    return writer


def make(mode, vector=SyncVectorEnv, **keywords):
    return vector([functools.partial(Counting, n) for n in (1, 3)], autoreset_mode=mode, **keywords)


def make_buffer(cls, envs, **arguments):
    spaces = envs.single_observation_space, envs.single_action_space
    return cls(100, *spaces, num_envs=envs.num_envs, **arguments)


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_mode_gives_the_same_episodes(mode, asynchronous):
    envs = make(mode, AsyncVectorEnv, context="spawn") if asynchronous else make(mode)
    buffer = make_buffer(EpisodicBuffer, envs, sequence_len=3, extras={"twice": Counting.number})
    next_step = mode is AutoresetMode.NEXT_STEP
    try:
        collect(envs, buffer, 7 if next_step else 6)
    finally:
        envs.close()
    episodes = [[n, n + 1, 0, 0] for n in range(110, 150 if next_step else 170, 10)]
    episodes += [[310, 311, 312, 313], [320, 321, 322, 323]]
    assert len(buffer) == len(episodes) + 4
    batch = buffer.sample(len(episodes), replace=False)
    counts = batch.obs["count"]
    assert sorted(counts.tolist()) == episodes
    assert (batch.extras["twice"] == 2 * counts).all()
    assert (batch.reward == counts[:, 1:]).all()
    assert (batch.action == batch.mask).all()
    assert (batch.terminated == (counts[:, 1:] % 10 == 3)).all()


@pytest.mark.parametrize(
    ("mode", "short", "long"),
    [
        (AutoresetMode.NEXT_STEP, [110, 120], [310, 311, 312]),
        (AutoresetMode.SAME_STEP, [110, 120, 130, 140], [310, 311, 312, 320]),
    ],
)
def test_no_step_leads_from_a_final_observation_to_a_reset(mode, short, long):
    envs = make(mode)
    buffer = make_buffer(TransitionBuffer, envs)
    collect(envs, buffer, 4)
    batch = buffer.sample(len(buffer), replace=False)
    assert sorted(batch.obs["count"]) == short + long
    assert (batch.next_obs["count"] == batch.obs["count"] + 1).all()


def test_a_manual_reset_replaces_the_automatic_one():
    envs = make(AutoresetMode.NEXT_STEP)
    buffer = make_buffer(TransitionBuffer, envs)
    writer, mask = collect(envs, buffer, 1), np.array([True, False])
    writer.start(*envs.reset(options={"reset_mask": mask}), mask=mask)
    writer.add([0, 0], *envs.step([0, 0]))
    assert sorted(buffer.sample(4, replace=False).obs["count"]) == [110, 120, 310, 311]


def test_a_native_vector_env():
    envs = gym.make_vec("CartPole-v1", 2)
    buffer = make_buffer(TransitionBuffer, envs)
    collect(envs, buffer, 40)
    batch = buffer.sample(len(buffer), replace=False)
    assert batch.terminated.sum() >= 4
    assert (batch.next_obs[:, 1] > batch.obs[:, 1]).all()  # always pushed to the right


def test_carries_reach_the_buffer():
    envs = make(AutoresetMode.SAME_STEP)
    buffer = make_buffer(EpisodicBuffer, envs, sequence_len=2, carry_size=1)
    writer = collect(envs, buffer, 0)
    for step in (1, 2, 3):
        writer.add([0, 0], *envs.step([0, 0]), carry=[[-step], [step]])
    batch = buffer.sample(5, replace=False)
    assert (batch.carry[:, 0] == 2 * (batch.obs["count"][:, 0] == 312)).all()


@pytest.mark.parametrize(
    ("at", "change", "message"),
    [
        (0, lambda _: [0, 5], "action holds 5"),
        (0, lambda _: [0], "one for each of 2 envs"),
        (1, lambda _: {}, "obs has no entry"),
        (2, lambda _: [0, np.nan], "reward is nan"),
        (5, lambda _: {}, "final_obs"),
        (5, lambda infos: infos | {"_twice": [True, False]}, "env 1 have no 'twice'"),
    ],
)
def test_one_refused_step_writes_nothing_for_any_env(at, change, message):
    envs = make(AutoresetMode.SAME_STEP)
    buffer = make_buffer(TransitionBuffer, envs, extras={"twice": Counting.number})
    writer = collect(envs, buffer, 1)
    before = copy.deepcopy(buffer.state())
    step = [[0, 0], *envs.step([0, 0])]
    with pytest.raises(ValueError, match=message):
        writer.add(*step[:at], change(step[at]), *step[at + 1 :])
    np.testing.assert_equal(buffer.state(), before)
    writer.add(*step)
    assert len(buffer) == 4


def test_the_buffer_must_have_as_many_envs():
    buffer = TransitionBuffer(9, Counting.observation_space, spaces.Discrete(2))
    with pytest.raises(ValueError, match="num_envs=2"):
        VectorWriter(buffer, make(AutoresetMode.NEXT_STEP))

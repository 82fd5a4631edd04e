"""A refused input names its cause and leaves the buffer as it was."""

import copy
import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces

from episodic_rl.buffers import EpisodicBuffer, FrameStackBuffer, TransitionBuffer, base
from tests.buffers.driver import CHOICE, VECTOR, Driver

ALL = [
    (TransitionBuffer, {}),
    (FrameStackBuffer, {}),
    (EpisodicBuffer, {"sequence_len": 3, "pack": True, "carry_size": 2}),
]
TAG = {"tag": [1, 1]}
STEP = {"action": 1, "next_obs": [1, 1], "reward": 0, "terminated": False, "truncated": False}
EPISODE = {"obs": np.ones((3, 2)), "action": [1, 1], "reward": [0, 0], "terminated": True}


def add(**changes):
    return lambda buffer: buffer.add(**STEP | {"extras": TAG} | changes)


def add_episode(**changes):
    extras = {"extras": {"tag": np.ones((3, 2))}}
    return lambda buffer: buffer.add_episode(**EPISODE | extras | changes)


def reprioritise(errors):
    return lambda buffer: buffer.update_priorities([45, 46], errors)


REFUSALS = [
    (add(next_obs=1.0), r"next_obs has shape \(\)"),
    (add(next_obs=np.ones((2, 2), np.float32)), "VectorWriter"),
    (add(next_obs=None), "next_obs is None"),
    (add(next_obs=[1e300, 0]), "does not fit the float32"),
    (add(action=1.7), "action holds 1.7"),
    (add(action=0), "action holds 0, which is outside"),
    (add(action=2**70), "action is"),
    (add(reward=np.nan), "reward is nan"),
    (add(reward=np.float32("-inf")), "reward is -inf"),
    (add(reward=1e300), "reward holds"),
    (add(reward=[1, 2]), "reward has shape"),
    (add(terminated=0.5), "terminated holds 0.5"),
    (add(truncated={}), "truncated is"),
    (add(env=2), "env is 2"),
    (add(env=-1), "env is -1"),
    (add(env=1), "no open episode"),
    (add(extras=None), "extras has"),
    (add(extras={"tag": 1}), r"extras\['tag'\] has shape"),
    (lambda buffer: buffer.start([1, 2, 3], extras=TAG), "obs has shape"),
    (add_episode(obs=np.ones((2, 2))), "obs has shape"),
    (add_episode(action=[1, 9]), "action holds 9"),
    (add_episode(reward=[0, np.inf]), "reward is inf"),
    (add_episode(reward=[]), "reward has shape"),
    (add_episode(terminated=[False, True]), "terminated has shape"),
    (reprioritise([1, np.nan]), "nan"),
    (reprioritise([1, np.inf]), "finite"),
    (reprioritise([1, -1]), "not negative"),
    (reprioritise([1]), "errors has shape"),
    (lambda buffer: buffer.sample(0), "batch_size is 0"),
    (lambda buffer: buffer.sample(2, beta=2), "beta is 2"),
    (lambda buffer: buffer.sample(99, replace=False), "cannot sample 99"),
]


@pytest.mark.parametrize(("cls", "own"), ALL)
def test_refused_calls_change_nothing(cls, own):
    driver = Driver(cls, 40, num_envs=2, prioritized=True, extras=True, **own)
    driver.play(25)
    driver.start()
    driver.add()
    driver.sample(2)
    before = copy.deepcopy(driver.buffer.state())
    refusals = REFUSALS + [(add(carry=[1]), "carry")] * driver.episodic
    for call, message in refusals:
        with pytest.raises((ValueError, RuntimeError), match=message):
            call(driver.buffer)
        np.testing.assert_equal(driver.buffer.state(), before)


@pytest.mark.parametrize(("cls", "own"), ALL)
def test_using_a_buffer_too_early_or_without_priorities(cls, own):
    buffer = cls(40, VECTOR, CHOICE, **own)
    buffer.start([0, 0])
    with pytest.raises(ValueError, match="wait for can_sample"):
        buffer.sample(1)
    with pytest.raises(ValueError, match="prioritized=True"):
        buffer.update_priorities([1], [1])


def test_a_continuous_action_must_lie_in_its_box():
    buffer = TransitionBuffer(9, VECTOR, spaces.Box(-1, 1, (1,)))
    buffer.start([0, 0])
    for action in (1.5, np.nan):
        with pytest.raises(ValueError, match="outside"):
            buffer.add(np.float32([action]), [0, 0], 0, False, False)


@pytest.mark.parametrize(
    ("cls", "arguments", "message"),
    [
        (TransitionBuffer, {"capacity": 1e3}, "capacity is 1000.0"),
        (TransitionBuffer, {"num_envs": 11}, "raise capacity to at least 22"),
        (TransitionBuffer, {"n_step": 0}, "n_step is 0"),
        (TransitionBuffer, {"gamma": 1.1}, "gamma is 1.1"),
        (TransitionBuffer, {"alpha": -1}, "alpha is -1"),
        (TransitionBuffer, {"observation_space": spaces.Text(3)}, "not supported"),
        (FrameStackBuffer, {"stack": 20}, "needs 21"),
        (FrameStackBuffer, {"padding": "reset"}, "padding is 'reset'"),
        (FrameStackBuffer, {"stack": 3, "stacked_input": True}, "not a stack of 3"),
        (EpisodicBuffer, {"sequence_len": 15, "burn_in": 5}, "needs 21"),
    ],
)
def test_bad_arguments(cls, arguments, message):
    with pytest.raises(ValueError, match=message):
        cls(**{"capacity": 20, "observation_space": VECTOR, "action_space": CHOICE} | arguments)


def test_a_buffer_larger_than_memory_is_refused():
    with pytest.raises(MemoryError, match=r"needs 70,8\d\d.\d GB.*lower the capacity"):
        FrameStackBuffer(10**10, spaces.Box(0, 255, (84, 84), np.uint8), CHOICE)


@pytest.mark.parametrize("prioritized", [False, True])
@pytest.mark.parametrize(("cls", "own"), ALL)
def test_the_size_that_is_checked_is_the_size_that_is_taken(cls, own, prioritized, monkeypatch):
    sizes = []
    monkeypatch.setattr(base, "check_fits", lambda count, each: sizes.append(count * each))
    buffer = cls(50_000, VECTOR, CHOICE, prioritized=prioritized, **own)
    assert sizes == [pytest.approx(buffer.nbytes, rel=0.001)]


def test_buffers_import_neither_jax_nor_torch():
    code = "import sys, episodic_rl.buffers; sys.exit(bool({'jax', 'torch'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)

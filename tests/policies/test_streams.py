"""One policy for many envs, and its memory in the open."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from gymnasium import spaces

from tests.policies.test_export import TORQUES, VECTOR, stirred
from tests.support import ALL, Spaces, small_agent


@pytest.fixture(params=ALL, scope="module")
def policy(request):
    env = Spaces(VECTOR, TORQUES if request.param == "sac" else spaces.Discrete(3, start=1))
    fields = {"frame_stack": 2} if request.param == "classic" else {}
    return stirred(small_agent(request.param, env, **fields).policy())


def played(policy, obs, rewards, resets):
    """Returns the actions and the Q-values of one stream."""
    found = []
    for x, reward, reset in zip(obs, rewards, resets):
        if reset:
            policy.reset()
        found.append((policy.act(x, reward), policy.q_values))
    return tuple(map(np.array, zip(*found)))


def inputs():
    rng = np.random.default_rng(0)
    resets = (rng.random((12, 4)) < 0.2) | (np.c_[:12] == 0)
    return rng.uniform(-3, 3, (12, 4, 3)), rng.normal(size=(12, 4)), resets


def test_each_stream_acts_as_the_single_policy_does(policy):
    streams, found = policy.batch(4), []
    for obs, rewards, resets in zip(*inputs()):
        streams.reset(resets)
        found.append((streams.act(obs, np.where(resets, np.nan, rewards)), streams.q_values))
    for index in range(4):
        for alone, together in zip(played(policy, *(x[:, index] for x in inputs())), zip(*found)):
            np.testing.assert_allclose(alone, np.array(together)[:, index], atol=1e-4)


def test_a_carry_takes_the_policy_back(policy):
    obs, rewards, _ = (x[:, 0] for x in inputs())
    played(policy, obs[:6], rewards, [True] + [False] * 5)
    carry, rest = policy.carry, (obs[6:], rewards, [False] * 6)
    first, drifted = played(policy, *rest), played(policy, *rest)
    policy.carry = carry
    np.testing.assert_array_equal(played(policy, *rest)[1], first[1])
    assert not np.allclose(drifted[1], first[1])
    with pytest.raises(ValueError, match="carry has the shape"):
        policy.carry = carry[1:]


def test_a_worker_process_gets_the_same_actions(policy):
    given = policy, *(x[:, 0] for x in inputs())
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        np.testing.assert_array_equal(pool.submit(played, *given).result()[1], played(*given)[1])


def test_the_wrong_number_of_streams_is_refused(policy):
    with pytest.raises(ValueError, match="each of the 4 streams"):
        policy.batch(4).act(np.zeros((3, 3)))
    with pytest.raises(ValueError, match="a flag for each of 4"):
        policy.batch(4).reset([1, 3])

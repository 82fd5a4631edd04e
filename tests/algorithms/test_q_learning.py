"""The loss, on Q-values that are written down, against numbers worked out on paper and rlax."""

import numpy as np
import pytest
import rlax
from gymnasium.spaces import Discrete

from episodic_rl import RecurrentConfig
from episodic_rl.actions import Joint
from episodic_rl.algorithms.dqn import Head, q_loss
from episodic_rl.buffers import SequenceBatch


def loss(online, target, action, reward, terminated=(), extras=None, obs=None, seen=99, **fields):
    """Returns the loss of one episode, in a run that has `seen` returns of that size."""
    steps = len(action)
    config = RecurrentConfig(**{"adapt": False, "reward_head": False, "gamma": 0.9} | fields)
    parts = np.float32([online, target]).reshape(2, 1, steps + 1, 1 + config.reward_head, -1)
    batch = SequenceBatch(**dict.fromkeys(SequenceBatch._fields))._replace(
        action=np.int32([action]),
        reward=np.float32([reward]),
        terminated=np.isin(np.arange(steps), terminated)[None],
        truncated=(np.arange(steps) == steps - 1)[None],
        mask=np.ones((1, steps), bool),
        weight=np.ones((1, steps)),
        extras=extras or {},
        obs=[np.array([obs])],
    )
    head = Head(config.gamma, 1, 1, -seen, seen, parts[0, :, :, 0])
    actions = Joint(Discrete(parts.shape[-1]))
    return q_loss(config, actions, parts[0], parts[1].sum(axis=2), batch, head, False, bool(obs))


def errors(*arguments, **fields):
    return np.asarray(loss(*arguments, **fields).errors[0])


STEP = ([[0, 0], [5, 1]], [[0, 0], [10, 20]], [0], [1])


def test_truncation_bootstraps_from_the_online_networks_choice():
    assert errors(*STEP) == pytest.approx([10])
    assert errors(*STEP, terminated=[0]) == pytest.approx([1])
    assert errors(*STEP, double_q=False) == pytest.approx([19])


def test_an_undiscounted_return_ends_with_its_episode():
    assert errors(*STEP, gamma=1) == pytest.approx([1])


def test_the_next_value_is_bounded_by_the_returns_that_were_seen():
    assert errors(*STEP, seen=2) == pytest.approx([1 + 0.9 * 3])


def test_the_loss_is_half_the_squared_error():
    assert loss(*STEP).value == pytest.approx(50)
    assert loss(*STEP[:3], [0.5], terminated=[0]).value == pytest.approx(0.125)


def test_the_bootstrap_obeys_the_action_mask():
    mask = np.array([[[True, True], [False, True]]])
    assert errors(*STEP, extras={"action_mask": mask}) == pytest.approx([19])


def test_value_rescaling():
    # 8 squashes to 2.008. The target is 11 + 8 / 2 = 15, which squashes to 3.015.
    found = errors([[0], [0]], [[0], [2.008]], [0], [11], gamma=0.5, value_rescaling=True)
    assert found == pytest.approx([3.015])


@pytest.mark.parametrize(("trace", "kept"), [("peng", 1), ("watkins", 0), ("adaptive", 0.25)])
def test_traces_match_rlax(trace, kept):
    rng = np.random.default_rng(0)
    q, action, reward = (
        np.float32(rng.normal(size=(9, 3))),
        rng.integers(3, size=8),
        rng.normal(size=8),
    )
    greedy = np.append(action[1:] == q[1:-1].argmax(axis=1), False)
    assert 0 < greedy.sum() < 7
    lambdas = 0.7 * np.where(greedy, 1, kept)
    expected = rlax.q_lambda(q[:-1], action, reward, np.full(8, 0.9), q[1:], lambdas)
    found = errors(q, q, action, reward, trace=trace, trace_lambda=0.7)
    np.testing.assert_allclose(found, np.abs(expected), atol=1e-5)


@pytest.mark.parametrize(("reward", "error"), [(1, 2.25), (-9, 2.1375), (0.9, 2.6771)])
def test_the_adaptive_trace_shortens_as_exploring_changes_the_reward(reward, error):
    # Each step is [immediate reward, what follows]. Step 1 takes action 1, where 0 is greedy and
    # worth 4. The traces are 0.5, 0.125 and 0.3308, so the errors are 0.9 × 2.5, 2.375, 2.9745.
    q = [[[0, 0], [0, 0]], [[1, 1], [3, 2]], [[0, 0], [0, 0]]]
    found = errors(q, q, [0, 1], [0, reward], [1], reward_head=True, trace_lambda=0.5)
    assert found[0] == pytest.approx(error, rel=1e-4)


def test_without_memory_an_action_that_changed_nothing_is_repeated():
    step = [[0, 0], [1, 5]], [[0, 0], [10, 20]], [0], [1]
    assert errors(*step, obs=[3, 4]) == pytest.approx([1 + 0.9 * 20])
    assert errors(*step, obs=[3, 3]) == pytest.approx([1 + 0.9 * 10])

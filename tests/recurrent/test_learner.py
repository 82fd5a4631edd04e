"""The loss, on a stand-in network whose Q-values are its observations."""

import types

import numpy as np
import pytest
import rlax

from episodic_rl import RecurrentConfig, targets
from episodic_rl.buffers import SequenceBatch
from episodic_rl.kernels import Backend
from episodic_rl.networks.normaliser import Normaliser
from episodic_rl.recurrent import learner
from episodic_rl.recurrent.model import Weights

UNIT = Normaliser(None, None, 1.0, np.float32(0.25))
ONLINE, TARGET = 0, 1


def errors(online, target, action, reward, terminated=(), extras=None, **fields):
    """Returns the absolute error of each step of one episode."""
    steps = len(action)
    config = RecurrentConfig(**{"reward_head": False, "gamma": 0.9, "target_tau": 0.5} | fields)
    model = types.SimpleNamespace(
        config=config, carry=types.SimpleNamespace(size=0), backend=Backend()
    )
    parts = np.float32([online, target]).reshape(2, 1, steps + 1, 1 + config.reward_head, -1)
    model.unroll = lambda weights, carry, percept: (carry, parts[weights.params])
    batch = SequenceBatch(
        obs=[],
        action=np.int32([action]),
        reward=np.float32([reward]),
        terminated=np.isin(np.arange(steps), terminated)[None],
        mask=np.ones((1, steps), bool),
        is_first=np.arange(steps + 1)[None] == 0,
        prev_action=np.int32([0]),
        prev_reward=np.float32([0]),
        carry=np.zeros((1, 0)),
        weight=np.ones((1, steps)),
        id=None,
        extras=extras or {},
    )
    return np.asarray(learner.loss(ONLINE, model, Weights(TARGET, UNIT), batch)[1]["errors"][0])


STEP = ([[0, 0], [5, 1]], [[0, 0], [10, 20]], [0], [1])


def test_truncation_bootstraps_from_the_online_networks_choice():
    assert errors(*STEP) == pytest.approx([10])
    assert errors(*STEP, terminated=[0]) == pytest.approx([1])
    assert errors(*STEP, double_q=False) == pytest.approx([19])


def test_the_bootstrap_obeys_the_action_mask():
    mask = np.array([[[True, True], [False, True]]])
    assert errors(*STEP, extras={"action_mask": mask}) == pytest.approx([19])


def test_value_rescaling():
    expected = targets.rescale(1 + 0.9 * targets.unrescale(10.0))
    assert errors(*STEP, value_rescaling=True) == pytest.approx([float(expected)])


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


@pytest.mark.parametrize(("paid", "kept"), [(1, 1), (0.9, 0.25 + 0.75 * np.exp(-0.6)), (-9, 0.25)])
def test_the_adaptive_trace_shortens_as_exploring_changes_the_reward(paid, kept):
    # Each step is [immediate reward, what follows]. Step 1 takes action 1, where 0 is greedy.
    q = [[[0, 0], [0, 0]], [[1, 1], [3, 2]], [[0, 0], [0, 0]]]
    found = errors(q, q, [0, 1], [0, paid], [1], reward_head=True, trace_lambda=0.5)
    assert found[0] == pytest.approx(0.9 * ((1 - kept / 2) * 4 + kept / 2 * paid), rel=1e-5)


@pytest.mark.parametrize(
    ("reward", "share"),
    [
        ([1, -1, 1, 1], 1),
        ([0, 0, 0, 2], 0.25),
        ([0, 0, 0, 0], 0),
        ([0.1, 0.1, 0.1, 0.1], 0.01),  # step costs alone, in a run that has seen the prize
    ],
)
def test_sparse_rewards_are_recognised_so_that_decay_spares_them(reward, share):
    batch = types.SimpleNamespace(reward=np.float32([[*reward, 5]]), mask=np.arange(5)[None] < 4)
    assert learner._paid_share(batch, UNIT) == pytest.approx(share)


@pytest.mark.parametrize(
    ("updates", "rate", "share", "decay"),
    [(9_000, 0.01, 1, 2), (750, 0.01, 1, 1), (9_000, 0.001, 1, 0.2), (9_000, 0.01, 0.5, 0.5)],
)
def test_decay_comes_in_slowly_and_falls_with_the_rate_and_the_pay(updates, rate, share, decay):
    config = RecurrentConfig(weight_decay=2, learning_rate=0.01)
    assert learner._decay(config, updates, rate, share) == pytest.approx(decay)


@pytest.mark.parametrize(
    ("updates", "share", "pace"),
    [(99, 1.2, 1), (99, 0.5, 1), (99, 0.3, 0.6), (99, 0, 0.25), (10, 1, 0.5)],
)
def test_sparse_rewards_are_learned_at_a_lower_rate_but_not_in_a_preset(updates, share, pace):
    assert learner._pace(RecurrentConfig(), updates, share) == pytest.approx(pace)
    assert learner._pace(RecurrentConfig.preset("r2d2"), 99, share) == 1

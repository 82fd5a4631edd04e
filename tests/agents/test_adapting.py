"""The default agent finds out what a task needs."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import episodic_rl as erl
from episodic_rl.actions import Continuous, Joint
from episodic_rl.adaptive import bandit
from episodic_rl.adaptive.behaviour import GUIDED, LED, PLAIN, SEARCH, Behaviour
from episodic_rl.adaptive.exploration import Chance, Exploration, coloured
from episodic_rl.adaptive.novelty import Novelty
from episodic_rl.networks.arms import arms_for, first_shares
from episodic_rl.networks.model import Model
from episodic_rl.policies.q_function import StepInputs
from episodic_rl.spaces import Spec
from episodic_rl.training.metrics import read_metrics
from tests.support import CHAIN, Loop, small_agent

ARMS = arms_for(erl.RecurrentConfig())


def refitted(score, trials=300):
    rng, shares = np.random.default_rng(0), first_shares(ARMS)
    arm, random = rng.integers(len(ARMS), size=trials), rng.random(trials) / 3
    end = np.linspace(9_000, 10_000, trials)
    rows = np.float32([arm, random, end, score(arm, random, end, rng.normal(size=trials))]).T
    for _ in range(30):
        shares = bandit.refit(ARMS, shares, rows, 10_000)
    return shares


def test_the_best_arm_is_found_despite_exploration_and_progress():
    shares = refitted(
        lambda arm, random, end, noise: (arm == 5) - 9 * random + end / 200 + noise / 3
    )
    assert shares[5] > 0.6  # it began with a sixteenth


def test_memory_has_to_prove_itself():
    assert refitted(lambda arm, random, end, noise: noise).argmax() == len(ARMS) - 1
    np.testing.assert_array_equal(refitted(lambda arm, *_: 0 * arm - 200), first_shares(ARMS))


def test_gamma_is_the_longest_horizon():
    assert {arm.gamma for arm in ARMS} == {0, 0.7, 0.99, 1}
    assert max(arm.gamma for arm in arms_for(erl.RecurrentConfig(gamma=0.5))) == 0.5


def run(steps, way, reward=0.0, length=20):
    """Returns the state and the actions after episodes in which nothing recurs.

    The greedy action is 0, and epsilon is 0.1.
    """
    rng, actions, leaves = np.random.default_rng(0), [], Spec(spaces.Box(0, 1, (1,))).leaves
    behaviour = Behaviour.first(first_shares(ARMS), 16, leaves, Joint(spaces.Discrete(50)))
    values, no = np.tile(-np.arange(50.0), (16, 1)), np.zeros(16, bool)
    for step in range(1, steps + 1):
        inputs = StepInputs([rng.random((16, 1))], np.zeros(16, "i"), np.zeros(16), no)
        noise, behaviour = (
            (rng.random(16), rng.random(values.shape)),
            behaviour._replace(way=no + way),
        )
        behaviour, scores = behaviour.explore(leaves, inputs, values, *noise, np.full(16, 0.1))
        actions.append(scores.argmax(axis=1))
        ended = no | (step % length == 0)
        behaviour, over = behaviour.observe(inputs, np.full(16, reward), ~no, no, ended)
        behaviour = behaviour.next_trials(over, step, rng.random((2, 16)))
    return behaviour, np.transpose(actions).ravel()


def test_searches_hold_their_actions_and_stay_random_until_there_is_a_signal():
    assert (run(300, SEARCH)[1] > 0).mean() > 0.95
    plain, searching = (run(800, way, reward=1.0)[1] for way in (PLAIN, SEARCH))
    assert [(plain > 0).mean(), (searching > 0).mean()] == pytest.approx([0.1, 0.08], abs=0.03)
    repeats = [(x[1:] == x[:-1])[x[1:] > 0].mean() for x in (plain, searching)]
    assert repeats[0] < 0.05 < 0.5 < repeats[1]


def test_an_endless_episode_is_cut_into_trials_and_is_nearly_greedy():
    after, plain = run(1_500, PLAIN, reward=1.0, length=10**6)
    assert after.trials[after.trials[:, 2] > 0, 3].tolist() == [1_000] * 16
    assert 0 < (plain > 0).mean() < 0.02


def test_directed_trials_are_most_until_rewards_come():
    behaviour = Behaviour.first(first_shares(ARMS), 1_000, [], Joint(spaces.Discrete(2)))
    uniform, over = np.tile((np.arange(1_000) + 0.5) / 1_000, (2, 1)), np.ones(1_000, bool)
    for signals, counts in (0, [0, 400, 300, 300]), (1_980, [445, 400, 30, 125]):
        after = behaviour._replace(signals=signals).next_trials(over, 1, uniform)
        assert np.bincount(after.way).tolist() == counts


def test_a_guided_episode_tries_its_best_actions_in_turn_where_it_is_stuck():
    leaves, yes = Spec(spaces.Discrete(2)).leaves, np.ones(1, bool)
    behaviour = Behaviour.first(first_shares(ARMS), 1, leaves, Joint(spaces.Discrete(4)))
    behaviour, action, taken = behaviour._replace(way=np.array([GUIDED])), np.zeros(1, "i"), []
    values = np.array([[1, 3, -np.inf, 2]])
    for step in range(7):
        inputs = StepInputs([np.zeros(1, int)], action, None, yes & (step in (0, 5)))
        behaviour, scores = behaviour.explore(
            leaves, inputs, values, yes, 0 * yes[:, None], 0 * yes
        )
        taken.append((action := scores.argmax(axis=1)).item())
        behaviour = behaviour._replace(hold=0 * behaviour.hold)
    assert taken == [1, 3, 0, 1, 3, 1, 3]


@pytest.mark.parametrize("jitter", [0, 0.05], ids=["exact", "never recurring"])
def test_novelty_leads_through_a_lock_that_chance_would_never_open(jitter):
    rng, yes = np.random.default_rng(0), np.ones(1, bool)
    code, views, place, found = rng.integers(3, size=15), rng.normal(size=(15, 4)), 0, 0
    leaves = Spec(spaces.Box(-9, 9, (4,))).leaves
    novelty, action = Novelty.first(1, 3, leaves), np.zeros(1, "i")
    for _ in range(8_000):
        obs = np.float32(views[place] + jitter * rng.uniform(-1, 1, (1, 4)))
        novelty = novelty.step(leaves, StepInputs([obs], action, None, yes & (place == 0)), yes)
        action = (novelty.freshest(np.ones((1, 3), bool), ~yes, yes) + rng.random(3)).argmax(axis=1)
        place = (place + 1) * int(action[0] == code[place])
        found, place = found + (place == 15), place % 15
    assert found


@pytest.mark.parametrize("config", [erl.RecurrentConfig(), erl.SACConfig()], ids=["Q", "SAC"])
def test_the_host_and_the_device_explore_alike(config):
    rng, spec = np.random.default_rng(0), Spec(spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 9)]))
    discrete = isinstance(config, erl.RecurrentConfig)
    actions = Joint(spaces.Discrete(3)) if discrete else Continuous(spaces.Box(-1, 1, (2,)))
    exploration, normals = Exploration(config, spec, actions), rng.normal(size=(8, 4, 2))

    def step(behaviour, inputs, values, coins, noise, time, xp):
        chance = Chance(coins, noise, lambda octave, _: xp.asarray(normals, "f")[octave], time)
        behaviour, scores = exploration.scores(behaviour, inputs, values, chance, 9_000.0, xp)
        if behaviour:
            flags = xp.ones(4, bool), coins < 0, coins > 0.9
            behaviour, over = behaviour.observe(inputs, coins // 0.99, *flags, xp)
            behaviour = behaviour.next_trials(over, 9_000.0, noise.T[:2], xp)
        return behaviour, actions.best(scores, xp)

    host = Behaviour.first(first_shares(ARMS), 4, spec.leaves, actions) if discrete else None
    host = host and host._replace(way=np.int32([PLAIN, SEARCH, GUIDED, LED]))
    device, on_device = jax.tree.map(jnp.array, host), jax.jit(lambda *x: step(*x, jnp))
    action = actions.blank(4)
    for time in range(0, 4_000, 40):
        # The envs see different things, since JAX does not say which of two writes wins.
        obs = [np.int32([0, 1, 2, 2]), np.float32([[0], [0], [0], [9]]) + rng.integers(2)]
        inputs = StepInputs(obs, action, np.zeros(4, "f"), np.full(4, time % 400 == 0))
        values, noise = rng.random((2, 4, actions.count), "f")
        given = inputs, values + 0.1, rng.random(4, "f"), noise, time
        (host, action), (device, theirs) = step(host, *given, np), on_device(device, *given)
        np.testing.assert_allclose(action, theirs, atol=1e-5)
    if discrete:
        np.testing.assert_allclose(host.trials, device.trials, atol=1e-6)
        assert host.trials_made > 0


def test_sac_searches_on_the_turns_that_are_squares():
    def widened(lap):
        noise = coloured(lambda *_: np.ones((2, 1)), 1_024 * lap, 10)
        return (noise[:, 0] > 10).tolist()

    assert np.flatnonzero([widened(lap) for lap in range(13)]).tolist() == [0, 3, 8, 15, 24]


def test_only_an_adaptive_network_with_memory_reads_changes():
    box, actions = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)
    settings = {}, {"adapt": False}, {"core": "none"}
    models = [Model(erl.RecurrentConfig(**each), box, actions, 10, None) for each in settings]
    assert [model.architecture["changes"] for model in models] == [True, False, False]
    assert models[0].reactive.architecture["changes"]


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
    agent = small_agent("recurrent", Corridor, epsilon_steps=1_000).train(6_000)
    assert agent.evaluate(2).mean == 1


def test_the_user_is_told_that_memory_is_needless(capsys):
    agent = small_agent("recurrent", Loop, epsilon_steps=500).train(4_000)
    assert agent.evaluate(2).mean == 3
    assert agent.metrics["memory_helps"] != pytest.approx(0.5, abs=0.01)  # where it starts
    assert "Memory adds nothing here" in capsys.readouterr().out
    assert "Memory adds nothing here" in str(erl.memory_report(agent, episodes=2))


def test_memory_is_chosen_where_it_helps_and_a_saved_policy_keeps_the_choice(tmp_path):
    agent = small_agent("recurrent", CHAIN, env_kwargs={"length": 3}, epsilon_steps=1_000)
    agent.train(6_000, run_dir=tmp_path, progress=False)
    assert read_metrics(tmp_path)["memory_helps"][-1] > 0.9
    assert agent.run.evaluate(erl.load_policy(tmp_path).q, 20).mean == 1


def test_both_networks_of_the_policy_are_steadier_than_their_targets():
    agent = small_agent("recurrent", Loop, epsilon_steps=500, schedule_steps=40_000)
    agent.train(20_000, progress=False)
    policies, targets = [], []
    for _ in range(20):
        learner = agent.train(agent.steps + 200, progress=False).run.learner
        weights, state = learner.snapshot().weights, jax.tree.map(np.array, learner.learned)
        policies.append([weights.params, weights.reactive.params])
        targets.append([state.target, state.reactive.target])
    for policy, target in zip(zip(*policies), zip(*targets)):
        jitter = [np.linalg.norm(np.diff(x, 2, axis=0), axis=1).mean() for x in (policy, target)]
        assert 0 < jitter[0] < 0.9 * jitter[1]

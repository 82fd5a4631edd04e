"""Every form in which users give a mask is obeyed, or refused with the reason."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList

import episodic_rl as erl
from episodic_rl.actions import Joint
from episodic_rl.errors import Notice
from tests.support import assert_same_state, small_agent


def allowed(sizes, mask, **options):
    actions = Joint(spaces.MultiDiscrete(sizes))
    return actions.decode(np.flatnonzero(actions.mask(mask, **options))).tolist()


@pytest.mark.parametrize(
    ("sizes", "mask", "expected"),
    [
        ([2, 2], [[1, 0], [0, 1]], [[0, 1]]),
        ([3, 2], [[1, 0, 1], [0, 1]], [[0, 1], [2, 1]]),
        ([3, 2], (np.int8([1, 0, 1]), np.int8([0, 1])), [[0, 1], [2, 1]]),
        ([3, 2], [True, False, True, False, True], [[0, 1], [2, 1]]),
        ([3, 2], np.array([[0, 1], [0, 0], [1, 0]]), [[0, 1], [2, 0]]),
        ([3, 2], [0.0, 1.0, 0, 0, 1, 0], [[0, 1], [2, 0]]),
        ([3, 3], np.array([[1, 0, 0], [0, 1, 1]]), [[0, 1], [0, 2]]),
    ],
)
def test_forms(sizes, mask, expected):
    assert allowed(sizes, mask) == expected


def test_where_two_readings_fit_it_says_so():
    with pytest.warns(Notice, match="two ways.*a row for each component"):
        assert allowed([2, 2], np.eye(2)[::-1]) == [[1, 0]]
    with pytest.warns(Notice, match="two ways.*each combination"):
        assert allowed([2, 2], [1, 0, 0, 1]) == [[0, 0], [1, 1]]
    assert allowed([2, 2], [1, 0, 0, 1], end_to_end=True) == [[0, 1]]
    with pytest.warns(Notice, match="neither indices"):
        allowed([3], [0, 1, 2])


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ([1, 0], "there are 6 actions"),
        ([[1], [1, 0]], "give a flag"),
        ([0] * 5 + [-np.inf], "logits"),
    ],
)
def test_refusals(mask, message):
    with pytest.raises(ValueError, match=message):
        allowed([3, 2], mask)


class Strict(gym.Env):
    """Bars all but one action at random, in one of several ways, and raises if that is ignored."""

    action_space = spaces.Discrete(3)

    def __init__(self, where):
        self.where, self.observation_space = where, spaces.Discrete(1)
        if where == "obs":
            self.observation_space = spaces.Dict(action_mask=spaces.MultiBinary(3))
        if where == "method":
            self.action_masks = lambda: self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show()

    def step(self, action):
        assert self.mask[action]
        self.time += 1
        obs, info = self.show()
        return obs, 0.0, self.time == 4, False, info

    def show(self):
        self.mask = np.int8(np.arange(3) == self.np_random.integers(3))
        if self.where == "step" and not self.time:
            self.mask[:] = 1
            return 0, {}
        key = {"info": "action_mask", "step": "action_mask", "plural": "action_masks"}
        info = {key[self.where]: self.mask} if self.where in key else {}
        return {"action_mask": self.mask} if self.where == "obs" else 0, info


@pytest.mark.parametrize("where", ["info", "plural", "step", "obs", "method"])
@pytest.mark.parametrize("mode", [None, *AutoresetMode, "list"])
def test_a_mask_is_obeyed_wherever_it_is(where, mode):
    env = make = functools.partial(Strict, where)
    if mode:
        env = SyncVectorEnv([make] * 2, autoreset_mode="SameStep" if mode == "list" else mode)
    agent = small_agent("classic", DictInfoToList(env) if mode == "list" else env, warmup_steps=40)
    assert agent.train(80, progress=False).evaluate(3, env=make).mean == 0
    batch = agent.buffer.sample(64)
    assert batch.extras["action_mask"][np.arange(64), batch.action].all()
    assert not batch.extras["action_mask"].all()


def test_a_late_mask_reaches_device_replay_and_resumes(tmp_path):
    def build():
        make = functools.partial(Strict, "step")
        return small_agent("recurrent", make, replay="device", core="none"), make

    (agent, make), unbroken = build(), build()[0].train(1_200, progress=False)
    agent.train(1_200, progress=False, callback=lambda _: True).save(tmp_path / "a.erl")
    resumed = erl.RecurrentDQN.load(tmp_path / "a.erl", env=make).train(1_200, progress=False)
    assert_same_state(resumed, unbroken)
    assert not resumed.run.learner.feed.state.slots.extras["action_mask"][:20].all()


def test_a_policy_that_misses_its_mask_says_so_once(tmp_path):
    small_agent("classic", Strict("info")).policy().save(tmp_path / "policy.erl")
    policy = erl.load_policy(tmp_path / "policy.erl")
    with pytest.warns(Notice, match="action_mask=") as notices:
        policy.act(0), policy.act(0)
    assert len(notices) == 1
    policy = small_agent("classic", Strict("obs")).policy()
    assert [policy.act({"action_mask": row}) for row in np.eye(3, dtype=np.int8)] == [0, 1, 2]


def test_wrappers_over_a_mask_in_the_observation():
    stacked = small_agent("classic", lambda: gym.wrappers.FrameStackObservation(Strict("obs"), 2))
    assert stacked.train(40, progress=False).policy().masked
    with pytest.warns(Notice, match="hides the observation's action_mask"):
        small_agent("classic", gym.wrappers.FlattenObservation(Strict("obs")))


def test_a_helper_that_takes_arguments_is_not_a_mask():
    (env := Strict("info")).action_masks = lambda state: 1 / 0
    assert small_agent("classic", env).train(8, progress=False).steps == 8

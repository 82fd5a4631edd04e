import gymnasium as gym
import pytest
from gymnasium import spaces

from episodic_rl.envs.source import EnvSource
from episodic_rl.errors import Notice
from tests.support import Loop


def with_spaces(**changed):
    env = Loop()
    vars(env).update(changed)
    return env


class OldGym:
    observation_space = action_space = None

    def step(self, action):
        return 0, 0.0, False, {}


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("CartPol-v1", "Did you mean 'CartPole-v1'"),
        ("popgym-RepeatFirstEasi-v0", "Did you mean 'popgym-RepeatFirstEasy-v0'"),
        (OldGym(), "not a Gymnasium env.*shimmy"),
        (OldGym, "not a Gymnasium env"),
        (lambda: None, "must return one gymnasium.Env"),
        (3, "pass a Gymnasium id"),
        (with_spaces(observation_space=spaces.Text(5)), "not supported; use"),
    ],
)
def test_refusals_name_the_remedy(env, message):
    with pytest.raises((TypeError, ValueError), match=message):
        EnvSource(env)


@pytest.mark.parametrize(
    ("env", "limit"),
    [
        ("CartPole-v1", 500),
        ("popgym-RepeatPreviousEasy-v0", 51),
        ("popgym-ConcentrationEasy-v0", 104),
        ("popgym-HigherLowerEasy-v0", None),
        (lambda: gym.wrappers.TimeLimit(Loop(), 2), 2),
    ],
)
def test_the_episode_limit_is_found_where_there_is_one(env, limit):
    assert EnvSource(env).episode_limit == limit


def test_minigrid_loses_its_text_and_its_grid_is_categorical():
    with pytest.warns(Notice, match="mission"):
        space = EnvSource("MiniGrid-MemoryS7-v0").observation_space
    assert set(space) == {"direction", "image"}
    assert space["image"].nvec[0, 0].tolist() == [11, 6, 4]


def test_a_file_cannot_make_us_import_a_module():
    with pytest.raises(ValueError, match="env="):
        EnvSource.from_description({"id": "this:Env-v0", "kwargs": "{}"}, None)

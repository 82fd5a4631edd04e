import dataclasses

import numpy as np
import pytest

from episodic_rl import DQNConfig, RecurrentConfig


@pytest.mark.parametrize("config", [RecurrentConfig, DQNConfig])
def test_every_field_refuses_nonsense_by_name(config):
    for field in dataclasses.fields(config):
        for value in (-1, float("nan"), [1, 2, 3]):
            with pytest.raises(ValueError, match=f"^{field.name} is"):
                config(**{field.name: value})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"gamma": 1.5}, "a number from 0 to 1"),
        ({"num_envs": 2.5}, "an integer above 0"),
        ({"num_envs": True}, "an integer"),
        ({"trace": "retrace"}, "'watkins' or 'peng'"),
        ({"core": "gru+lsmt"}, "Did you mean 'lstm'"),
        ({"epsilon_end": (0.1, 0)}, "both ends"),
        ({"replay": "device", "prioritized": True}, "replay='host'"),
        ({"devices": 2, "batch_size": 3}, "multiple"),
    ],
)
def test_an_error_says_what_is_allowed(fields, message):
    with pytest.raises(ValueError, match=message):
        RecurrentConfig(**fields)


def test_numbers_become_plain():
    config = RecurrentConfig(buffer_size=1e5, gamma=np.float32(0.5), epsilon_end=[0.5, 0.1])
    assert (config.buffer_size, config.gamma, config.epsilon_end) == (100_000, 0.5, (0.5, 0.1))
    assert type(config.buffer_size) is int


def test_keywords_are_laid_over_a_config_and_typos_get_a_suggestion():
    config = RecurrentConfig.build(RecurrentConfig.preset("r2d2"), {"gamma": 0.5})
    assert (config.gamma, config.burn_in) == (0.5, 40)
    with pytest.raises(TypeError, match="Did you mean 'gamma'"):
        RecurrentConfig.build(None, {"gama": 0.5})
    with pytest.raises(TypeError, match="pass a RecurrentConfig"):
        RecurrentConfig.build(DQNConfig(), {})

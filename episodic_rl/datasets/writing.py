"""Saving episodes, in our own format or in Minari's."""

import warnings
from typing import Any

import numpy as np
from gymnasium import spaces

from episodic_rl.actions import actions_of
from episodic_rl.arrays import Saved
from episodic_rl.datasets.dataset import Dataset, DatasetLike
from episodic_rl.errors import require
from episodic_rl.formats.archive import PathLike


class Episodes(list[Saved]):
    """A list of episodes that knows its spaces. `record` returns one.

    Attributes:
        spaces: Of one observation and one action.
    """

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        super().__init__()
        self.spaces = observation_space, action_space

    def save(self, path: PathLike) -> None:
        """Writes them to a file, whose path is a dataset too."""
        Dataset(self).buffer(self.spaces[0], actions_of(self.spaces[1])).save(path)


def to_minari(
    data: DatasetLike,
    dataset_id: str,
    *,
    observation_space: spaces.Space | None = None,
    action_space: spaces.Space | None = None,
    **metadata: Any,
) -> Any:
    """Writes episodes as a local Minari dataset, and returns it. Pictures are kept without loss.

    Args:
        data: Any dataset.
        dataset_id: Minari's name for it, such as "pole/script-v0".
        observation_space: Needed only if the dataset does not know its spaces.
        action_space: Likewise.
        **metadata: For `minari.create_dataset_from_buffers`, such as `env` or `description`.
    """
    minari, dataset = require("minari", "minari"), Dataset(data)
    observed, chosen = dataset.resolved_spaces(observation_space, action_space)
    actions, buffers = actions_of(chosen), []
    for episode in dataset.episodes(observed, actions):
        last = np.arange(len(episode.reward))[::-1] == 0
        fields = {"observations": episode.obs, "actions": actions.decode(episode.action)}
        fields |= {"terminations": last & episode.terminated, "rewards": episode.reward}
        fields |= {"truncations": last & (not episode.terminated)}
        infos = {} if episode.allowed is None else {"action_mask": episode.allowed}
        buffers.append(minari.data_collector.EpisodeBuffer(**fields, infos=infos))
    named = {"observation_space": observed, "action_space": chosen, "jpeg_encoding": False}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is (set to )?None")  # for each piece of metadata
        return minari.create_dataset_from_buffers(dataset_id, buffers, **named | metadata)

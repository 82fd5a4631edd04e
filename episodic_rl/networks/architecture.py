"""Every size that a network's settings leave open. A file records them, and is rebuilt by them."""

from collections.abc import Sequence
from typing import TypedDict

from episodic_rl import images
from episodic_rl.config import RecurrentConfig
from episodic_rl.errors import ArchiveError
from episodic_rl.networks import cores
from episodic_rl.policies.selection import Arm, arms_for
from episodic_rl.spaces import Leaf

VERSION = 1  # of how the parts are wired. A core has a version of its own
_MOST_ACTION_CELLS = 256
_ACTION_HISTORY = {"traces": 4, "hidden": 16}


class Architecture(TypedDict):
    """A resolved network.

    Attributes:
        horizon: The length of an episode, roughly. It sets the cores' first time constants.
        inputs: One for each leaf of the observation.
        cores: The built-in cores of one layer.
        arms: The ways of acting that an adaptive agent chooses among. Each discount has a head.
    """

    version: int
    horizon: int
    inputs: list[images.Input]
    cores: list[cores.CoreRecord]
    action_history: dict[str, int] | None
    arms: list[Arm]


def resolve(
    config: RecurrentConfig, leaves: Sequence[Leaf], actions: int, horizon: int
) -> Architecture:
    """Applies today's rules."""
    encoder = config.encoder if isinstance(config.encoder, str) else "auto"
    inputs = [images.input_of(leaf, encoder) for leaf in leaves]
    if encoder == "cnn" and not any(each["convolutions"] for each in inputs):
        raise ValueError(
            "encoder is 'cnn', but the observation has no Box with a height and a width; "
            "reshape it, or use encoder='auto'"
        )
    wanted = config.action_memory and config.use_previous_action and config.core != "none"
    return {
        "version": VERSION,
        "horizon": horizon,
        "inputs": inputs,
        "cores": cores.resolve(config, horizon),
        "arms": arms_for(config) if config.adapt else [],
        "action_history": dict(_ACTION_HISTORY)
        if wanted and actions <= _MOST_ACTION_CELLS
        else None,
    }


def check_known(saved: Architecture) -> Architecture:
    """Refuses a network that a later release has defined."""
    if saved["version"] > VERSION or not all(map(cores.is_known, saved["cores"])):
        raise ArchiveError("holds a network that is newer than this version; upgrade episodic_rl")
    return saved

"""What a learner begins with, whether it is new, loaded or given another agent's weights."""

from episodic_rl.config import MemoryConfig
from episodic_rl.datasets.dataset import Dataset
from episodic_rl.learning import sizing
from episodic_rl.learning.demonstrations import Demonstrations
from episodic_rl.learning.q_function import saved_model, saved_weights
from episodic_rl.networks.model import Model, Weights
from episodic_rl.runs.learner import ENV, Origin, Setup


def network(
    config: MemoryConfig, setup: Setup, limit: int | None, seed: int
) -> tuple[Model, Weights, bool]:
    """Returns the model, its weights, and whether another agent had trained them first."""
    policy, saved = setup.origin.policy, setup.origin.saved
    if not policy:
        model = Model(config, setup.spaces[0], setup.actions, sizing.horizon(config, limit), seed)
        return model, model.initial, False
    model = saved_model(policy, config)
    if saved:
        learner = saved["agent"]["learner"]
        return model, saved_weights(learner["actor"], model), learner["inherits"]
    weights = saved_weights(policy["weights"], model)
    return model, weights, bool(weights.normaliser.reward_square != 1)


def data(
    config: MemoryConfig, origin: Origin
) -> tuple[Demonstrations | None, Dataset | None, bool]:
    """Returns saved demonstrations that still fit, or else a dataset and if some is held out."""
    if not (origin.saved and origin.saved.get("dataset")):
        return None, origin.dataset, origin.holds_out
    kept = Demonstrations.from_state(origin.saved["dataset"])
    if _resized(config, origin):
        return None, kept.dataset(), kept.held_out is not None
    return kept, None, False


def layout(
    config: MemoryConfig, setup: Setup, limit: int | None, dataset: Dataset | None
) -> sizing.Layout:
    """Returns the saved layout if it still fits, or else one for the episodes that are known."""
    origin, first = setup.origin, sizing.Layout.first(config, limit, setup.num_envs)
    if origin.saved and not _resized(config, origin):
        kept = sizing.Layout(**origin.saved["agent"]["learner"]["layout"])
        rebatched = origin.changed & {"batch_size", "devices"}
        return kept.with_length(config, kept.sequence_len) if rebatched else kept
    if dataset:
        return first.settled(config, limit, min(dataset.lengths), max(dataset.lengths))
    if origin.saved and ENV not in origin.changed and (seen := origin.saved["progress"])["longest"]:
        return first.settled(config, limit, seen["shortest"], seen["longest"])
    return first


def _resized(config: MemoryConfig, origin: Origin) -> bool:
    return bool(origin.changed & {ENV, *config.REPLAY})

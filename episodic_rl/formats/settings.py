"""The names in saved files: of metrics' columns, and of settings that have come or gone."""

from episodic_rl.arrays import Saved

# A new setting gets a line here, with the value that reproduces the behaviour before it. So a file
# that lacks one never takes today's default.
BEFORE: dict[str, Saved] = {
    "classic": {"best_by": "return"},
    "sac": {"missing_values": False, "hindsight": False},
    "recurrent": {
        "adapt": False,
        "best_by": "return",
        "offline_method": "conservative",
        "imitation_weight": 1.0,
        "encoder": "auto",
        "optimizer": None,
        "extra_loss": None,
        "exploration": None,
        "missing_values": False,
        "hindsight": False,
    },
}

_DROPPED = {"learning_rate_sparse"}  # with their rules
# Every `metrics.csv` begins with these. A run may add its own after them.
COLUMNS = (
    "steps",
    "seconds",
    "episodes",
    "updates",
    "return",
    "length",
    "eval_return",
    "loss",
    "q",
    "grad_norm",
    "epsilon",
    "learning_rate",
)


def complete(kind: str, settings: Saved) -> Saved:
    """Returns the saved settings of a kind of agent, as today's settings."""
    return BEFORE.get(kind, {}) | {name: x for name, x in settings.items() if name not in _DROPPED}

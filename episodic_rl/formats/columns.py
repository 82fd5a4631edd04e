"""The columns that every `metrics.csv` begins with. A run may add its own after them."""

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

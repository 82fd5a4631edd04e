"""The settings of `RecurrentDQN` and `DQN`."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, Self

from episodic_rl.arrays import Saved
from episodic_rl.config.fields import (
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    RATE,
    Range,
    checked,
    inherited,
    setting,
)
from episodic_rl.errors import suggest

# Each name's module and class under `networks.cores`. They are named here, and not imported, so
# that settings can be checked without loading JAX.
CORES = {
    "attention": "attention.Attention",
    "gla": "gla.GatedLinearAttention",
    "gru": "gru.GRU",
    "lru": "lru.LRU",
    "lstm": "lstm.LSTM",
    "mingru": "mingru.MinGRU",
    "none": "none.NoMemory",
}
ENCODERS = ("auto", "mlp", "cnn")
PARTS = ("core", "encoder", "optimizer", "extra_loss", "exploration")  # settings that take code
USER_CODE = "<user code>"  # what a file records in place of an object


@dataclasses.dataclass(frozen=True, kw_only=True)
class AgentConfig:
    """The settings that both agents have."""

    PRESETS: ClassVar[dict[str, Saved]] = {}

    gamma: float = setting(
        0.99, "Discount. With `adapt`, the longest one that is considered.", FRACTION
    )
    truncation_is_terminal: bool = setting(
        False, "Treat the env's `truncated` as the task's real end, and do not bootstrap past it."
    )
    use_action_mask: bool = setting(True, "Obey `info['action_mask']`, if the env gives one.")
    num_envs: int = setting(16, "Envs to make from an id or a function.", POSITIVE)
    async_envs: bool = setting(False, "Step each of those envs in a process of its own.")
    hidden_size: int = setting(64, "Width of the network.", POSITIVE)

    buffer_size: int = setting(200_000, "Observations that replay keeps.", POSITIVE)
    warmup_steps: int = setting(1_000, "Env steps before the first update.", NOT_NEGATIVE)
    prioritized: bool = setting(False, "Replay in proportion to error.")
    priority_alpha: float = setting(0.6, "Exponent from error to priority.", FRACTION)
    priority_beta: float = setting(
        0.4, "Exponent of the importance weights at first. It rises to 1.", FRACTION
    )

    learning_rate: float = setting(5e-3, "Peak learning rate.", POSITIVE)
    learning_rate_end: float = setting(
        0.05, "Share of the peak that the rate falls to, on a cosine. 1 keeps it constant.", RATE
    )
    schedule_steps: int | None = setting(
        None, "Env steps that schedules span. None: the total of the first `train`.", POSITIVE
    )
    max_grad_norm: float = setting(1.0, "Gradients are clipped to this norm.", POSITIVE)
    double_q: bool = setting(True, "Let the online network choose the action to bootstrap from.")
    target_tau: float = setting(
        0.2, "How far the target network moves to the online one. 1 is a hard copy.", RATE
    )
    target_every: int = setting(1, "Updates between those moves.", POSITIVE)

    epsilon_start: float = setting(1.0, "Chance of a random action at first.", FRACTION)
    epsilon_end: float | tuple[float, float] = setting(
        (0.3, 0.002),
        "Chance of a random action in the end. A pair is spread geometrically over the envs.",
        FRACTION,
    )
    epsilon_steps: int = setting(
        5_000, "Env steps over which epsilon falls; at most `schedule_steps`.", POSITIVE
    )

    log_every: int = setting(1_000, "Env steps between rows of metrics.", POSITIVE)
    checkpoint_every: int = setting(50_000, "Env steps between checkpoints.", POSITIVE)
    eval_every: int = setting(
        10_000, "Env steps between evaluations, in a run folder. 0 turns them off.", NOT_NEGATIVE
    )
    eval_episodes: int = setting(16, "Episodes in each of those evaluations.", POSITIVE)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, checked(field, getattr(self, field.name)))
        if isinstance(self.epsilon_end, tuple) and 0 in self.epsilon_end:
            raise ValueError(f"epsilon_end is {self.epsilon_end}; both ends must be above 0")

    @classmethod
    def preset(cls, name: str, **fields: object) -> Self:
        """Returns the settings of a published algorithm, with any fields changed."""
        if name not in cls.PRESETS:
            known = ", ".join(cls.PRESETS) or "none"
            raise ValueError(f"preset is {name!r}; the presets of {cls.__name__} are: {known}")
        return cls.build(None, cls.PRESETS[name] | fields)

    @classmethod
    def build(cls, config: Self | None, fields: Mapping[str, Any]) -> Self:
        """Returns `config`, or the defaults, with `fields` laid over it."""
        if not isinstance(config, cls | None):
            raise TypeError(f"config is a {type(config).__name__}; pass a {cls.__name__}")
        known = [field.name for field in dataclasses.fields(cls)]
        for name in fields:
            if name not in known:
                raise TypeError(
                    f"{name!r} is not a setting of {cls.__name__}.{suggest(name, known)}"
                )
        return dataclasses.replace(config, **fields) if config else cls(**fields)

    def to_dict(self) -> Saved:
        """Returns the settings as JSON values."""
        return {name: USER_CODE if name in self.own_parts else v for name, v in vars(self).items()}

    @property
    def own_parts(self) -> list[str]:
        """The names of the settings that hold the user's code."""
        return [name for name in PARTS if not isinstance(getattr(self, name, None), str | None)]

    @classmethod
    def from_dict(cls, saved: Saved, parts: Mapping[str, object]) -> Self:
        """Inverts `to_dict`. `parts` gives the user's code again, by the names of its settings."""
        own = {name: parts.get(name) for name, value in saved.items() if value == USER_CODE}
        if missing := [name for name, part in own.items() if part is None]:
            raise ValueError(
                f"this agent was built with your own {' and '.join(missing)}, which a file cannot "
                f"hold; pass {', '.join(f'{name}=' for name in missing)} again"
            )
        return cls(**{**saved, **own})


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecurrentConfig(AgentConfig):
    """The settings of `RecurrentDQN`. The manual's reference lists every field."""

    adapt: bool = setting(
        True,
        "Find the horizon, up to `gamma`, and whether memory and the previous action and reward "
        "help; search until rewarded. False learns one Q-function at exactly `gamma`.",
    )
    core: str | object = setting(
        "gru+lru", f"Memory: {', '.join(CORES)}; several joined by `+`; or a core of your own."
    )
    encoder: str | object = setting(
        "auto", "What reads the observation: auto, mlp, cnn, or a Flax module of your own."
    )
    optimizer: object | None = setting(
        None, "An optax optimiser, in place of the built-in one with its rate, clipping and decay."
    )
    extra_loss: Callable | None = setting(
        None, "A function of `(batch, features)`. What it returns is added to the loss."
    )
    exploration: Callable | None = setting(
        None, "A function from `(q_values, steps)` to probabilities, in place of epsilon-greedy."
    )
    memory_size: int = setting(
        256, "Numbers in the state of `lru`.", Range(lambda n: n > 1, "above 1")
    )
    depth: int = setting(1, "Layers of those cores, one on top of the other.", POSITIVE)
    action_memory: bool = setting(
        True, "Also keep a trace of what followed each action. It needs the previous action."
    )
    use_previous_action: bool = setting(True, "Give the network its last action.")
    use_previous_reward: bool = setting(True, "Give the network its last reward.")

    sequence_len: int | None = setting(
        None, "Steps in a row of a batch. None: found from the env or its episodes.", POSITIVE
    )
    burn_in: int = setting(0, "Earlier steps that warm up the memory of a window.", NOT_NEGATIVE)
    stored_carry: bool = setting(True, "Start a window from the actor's memory, and not from zero.")
    batch_size: int | None = setting(
        None,
        "Rows in a batch. None: 400 steps' worth, at least 2. A GPU takes up to 8 times more.",
        POSITIVE,
    )
    replay_ratio: float = setting(8.0, "How often each step is learned from, on average.", POSITIVE)
    replay: Literal["auto", "host", "device"] = setting(
        "auto", "Where batches are drawn. auto: on an accelerator, if there is one and they fit."
    )
    devices: int = setting(1, "Devices of this process that share each batch.", POSITIVE)

    trace_lambda: float = setting(0.85, "Lambda of the lambda-return. 0 is one-step.", FRACTION)
    trace: Literal["watkins", "peng", "adaptive"] = setting(
        "adaptive",
        "At an exploratory action the trace is cut, kept, or shortened if the reward changed.",
    )
    n_step: int | None = setting(
        None, "Use plain n-step returns in place of the lambda-return.", POSITIVE
    )
    reward_head: bool = setting(
        True, "Without `adapt`, learn Q in two parts: the immediate reward, and what follows."
    )
    learning_rate_sparse: float = setting(
        0.5, "Share of the rate that is used where rewards are sparse. 1 ignores that.", RATE
    )
    weight_decay: float = setting(
        1.6,
        "AdamW's decay at the peak rate, against rote learning. Sparse rewards get less of it.",
        NOT_NEGATIVE,
    )
    value_rescaling: bool = setting(False, "Squash values as R2D2 does.")

    _PAPER: ClassVar[Saved] = {
        "adapt": False,
        "core": "lstm",
        "action_memory": False,
        "reward_head": False,
        "weight_decay": 0.0,
        "learning_rate": 1e-3,
        "learning_rate_end": 1.0,
        "learning_rate_sparse": 1.0,
        "target_tau": 1.0,
        "target_every": 25,
    }
    PRESETS: ClassVar[dict[str, Saved]] = {
        "drqn": _PAPER
        | {
            "use_previous_action": False,
            "use_previous_reward": False,
            "sequence_len": 10,
            "batch_size": 32,
            "stored_carry": False,
            "n_step": 1,
            "double_q": False,
            "epsilon_end": 0.1,
            "max_grad_norm": 10.0,
        },
        "r2d2": _PAPER
        | {
            "gamma": 0.997,
            "sequence_len": 80,
            "burn_in": 40,
            "n_step": 5,
            "value_rescaling": True,
            "prioritized": True,
            "priority_alpha": 0.9,
            "priority_beta": 0.6,
            "epsilon_end": (0.4, 0.4**8),
        },
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.core, str):
            for name in self.core.split("+"):
                if name not in CORES:
                    raise ValueError(
                        f"core is {self.core!r}; use {', '.join(CORES)}, or several joined by '+'."
                        + suggest(name.lower(), CORES)
                    )
        elif isinstance(self.core, type) or not hasattr(self.core, "initial_carry"):
            raise ValueError(
                f"core is {self.core!r}; pass a name, or an instance of a Flax module that has "
                "initial_carry(batch_size) and __call__(carry, inputs, is_first)"
            )
        self._check_parts()
        if self.replay == "device" and (self.prioritized or self.devices > 1):
            raise ValueError("replay='device' is uniform and on one device; use replay='host'")
        if self.batch_size is not None and self.batch_size % self.devices:
            raise ValueError(
                f"batch_size is {self.batch_size}; it must be a multiple of devices={self.devices}"
            )

    def _check_parts(self) -> None:
        module = hasattr(self.encoder, "apply") and not isinstance(self.encoder, type)
        optax = self.optimizer is None or hasattr(self.optimizer, "update")
        for name, fits, wanted in (
            (
                "encoder",
                module or self.encoder in ENCODERS,
                "'auto', 'mlp', 'cnn' or a Flax module's instance",
            ),
            ("optimizer", optax, "what optax returns, such as optax.adam(1e-3)"),
        ):
            if not fits:
                raise ValueError(f"{name} is {getattr(self, name)!r}; pass {wanted}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQNConfig(AgentConfig):
    """The settings of `episodic_rl.torch.DQN`. The manual's reference lists every field."""

    num_envs: int = inherited(AgentConfig, "num_envs", 8)
    hidden_size: int = inherited(AgentConfig, "hidden_size", 128)
    buffer_size: int = inherited(AgentConfig, "buffer_size", 100_000)
    learning_rate: float = inherited(AgentConfig, "learning_rate", 2e-3)
    max_grad_norm: float = inherited(AgentConfig, "max_grad_norm", 10.0)
    target_tau: float = inherited(AgentConfig, "target_tau", 0.05)
    epsilon_end: float | tuple[float, float] = inherited(AgentConfig, "epsilon_end", 0.03)
    epsilon_steps: int = inherited(AgentConfig, "epsilon_steps", 10_000)

    frame_stack: int = setting(1, "Latest observations that the network sees at once.", POSITIVE)
    n_step: int = setting(5, "Steps of real reward in a target.", POSITIVE)
    batch_size: int = setting(128, "Transitions in a batch.", POSITIVE)
    train_every: int = setting(8, "Env steps between updates.", POSITIVE)
    device: str = setting("auto", "A torch device. auto: CUDA, if there is one.")

"""One learner update, ours and the same in torch, as calls that can be timed."""

import copy
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import torch
from gymnasium import spaces
from harness import tables
from torch import Tensor, nn

from episodic_rl import RecurrentConfig
from episodic_rl.actions import Joint
from episodic_rl.buffers import SequenceBatch
from episodic_rl.learners.compiling import jit
from episodic_rl.learners.placement import Placement
from episodic_rl.learners.starting import algorithm_for
from episodic_rl.networks.model import Model

FEATURES, ACTIONS, WIDTH = 16, 4, 128
# What the torch network below lacks is switched off in ours.
PLAIN = {
    "adapt": False,
    "action_memory": False,
    "use_previous_action": False,
    "use_previous_reward": False,
}


def random_batch(rows: int, length: int) -> SequenceBatch:
    """Returns rows that each hold one whole episode."""
    rng, steps = np.random.default_rng(0), (rows, length)
    return SequenceBatch(
        obs=[rng.random((rows, length + 1, FEATURES), np.float32)],
        action=rng.integers(ACTIONS, size=steps, dtype=np.int32),
        reward=rng.random(steps, np.float32),
        terminated=np.zeros(steps, bool),
        mask=np.ones(steps, bool),
        is_first=np.tile(np.arange(length + 1) == 0, (rows, 1)),
        prev_action=np.zeros(rows, np.int32),
        prev_reward=np.zeros(rows, np.float32),
        carry=np.zeros((rows, 0), np.float32),
        weight=np.ones(steps, np.float32),
        id=None,
        extras={},
    )


def plain(core: str) -> RecurrentConfig:
    """Returns the settings that make our network like the torch one."""
    return RecurrentConfig(core=core, hidden_size=WIDTH, **PLAIN)


class Ours:
    """Calling it makes one update and waits for it.

    Attributes:
        compiled: The executable, which knows its memory.
    """

    def __init__(self, config: RecurrentConfig, rows: int, length: int) -> None:
        both = (spaces.Box(0, 1, (FEATURES,)), Joint(spaces.Discrete(ACTIONS)))
        placement = Placement(1)
        model = Model(config, *both, length).using(placement.backend)
        algorithm: Any = algorithm_for(model, masked=False)
        self._state = jax.device_put(algorithm.init(model.initial, 0))
        self._inputs = jax.device_put((random_batch(rows, length), np.float32(1e-4)))
        update = jit(algorithm.update, placement.first, donate_argnums=0)
        self.compiled = update.lower(self._state, *self._inputs).compile()
        # Each weight is one multiply-add a step, in two forward passes and two backward products.
        self.flops = 8 * int(model.params.in_matrices().sum()) * rows * (length + 1)

    def __call__(self) -> None:
        self._state, _ = jax.block_until_ready(self.compiled(self._state, *self._inputs))


class TorchNetwork(nn.Module):
    """Our network's layers, around one of torch's own recurrent layers."""

    def __init__(self, core: type[nn.RNNBase]) -> None:
        super().__init__()
        self.encoder, self.mix, self.head = (
            nn.Sequential(nn.Linear(inputs, size), nn.LayerNorm(size))
            for inputs, size in ((FEATURES, WIDTH), (2 * WIDTH, 2 * WIDTH), (WIDTH, WIDTH))
        )
        self.core, self.output = core(WIDTH, WIDTH, batch_first=True), nn.Linear(WIDTH, 1 + ACTIONS)

    def forward(self, obs: Tensor) -> Tensor:
        relu = nn.functional.leaky_relu
        x = relu(self.encoder(obs))
        gate, value = self.mix(torch.cat([x, self.core(x)[0]], dim=-1)).chunk(2, dim=-1)
        out = self.output(relu(self.head(relu(gate) * value)))
        return out[..., :1] + out[..., 1:] - out[..., 1:].mean(dim=-1, keepdim=True)


def in_torch(core: type[nn.RNNBase], rows: int, length: int, device: str) -> Callable[[], Any]:
    """Returns a double-Q update with one-step targets, which is a little less work than ours."""
    batch, online = random_batch(rows, length), TorchNetwork(core).to(device)
    target, optimiser = copy.deepcopy(online), torch.optim.Adam(online.parameters(), fused=True)
    target.core.flatten_parameters()
    obs, action, reward = (
        torch.tensor(x, device=device) for x in (batch.obs[0], batch.action, batch.reward)
    )

    def update() -> float:
        q = online(obs)
        with torch.no_grad():
            later = target(obs)[:, 1:].gather(2, q[:, 1:].argmax(dim=2, keepdim=True))[..., 0]
        taken = q[:, :-1].gather(2, action[..., None].long())[..., 0]
        loss = nn.functional.mse_loss(taken, reward + 0.99 * later)
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(online.parameters(), 1.0, foreach=True)
        optimiser.step()
        with torch.no_grad():
            torch._foreach_lerp_(list(target.parameters()), list(online.parameters()), 0.2)
        return loss.item()

    return update


def milliseconds(calls: Mapping[Any, Callable[[], Any]], rounds: int = 9) -> dict[Any, float]:
    """Times the calls in turn, and returns each one's median."""
    times: dict[Any, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            call()  # so that each is timed as it runs in a loop, with its memory in cache
            start = time.perf_counter()
            call()
            times[name].append(1e3 * (time.perf_counter() - start))
    return {name: statistics.median(each) for name, each in times.items()}


def on_cpu() -> list[str]:
    """Returns two tables: the updates side by side, and how ours grow with the batch."""
    torch.set_num_threads(1)
    ours = {core: Ours(plain(core), 32, 200) for core in ("lru", "gru")}
    square, multiply = np.ones((1024, 1024), "f"), jax.jit(lambda x: x @ x)
    placed, tensor = jax.device_put(square), torch.tensor(square)
    products = {
        "numpy": lambda: square @ square,
        "jax": lambda: multiply(placed).block_until_ready(),
        "torch": lambda: tensor @ tensor,
    }
    peers = {core.__name__: in_torch(core, 32, 200, "cpu") for core in (nn.LSTM, nn.GRU)}
    times = milliseconds({**ours, **peers, **products})
    peak = 2 * len(square) ** 3 / min(times[name] for name in products)
    header = ["32 × 200 steps", "Ours, ms", "torch, ms", "torch ÷ ours"]
    header.append(f"Share of {peak / 1e6:.0f} GFLOP/s")
    compared = [
        [
            f"`{core}` against torch's {peer}",
            *(times[core], times[peer], f"{times[peer] / times[core]:.2f}×"),
            f"{ours[core].flops / times[core] / peak:.0%}",
        ]
        for core, peer in zip(ours, peers)
    ]

    grown, shapes = [], ((4, 200), (4, 2000), (40, 200))
    for core in ours:
        calls = {shape: Ours(plain(core), *shape) for shape in shapes}
        times = milliseconds(calls)
        sizes = [call.compiled.memory_analysis() for call in calls.values()]
        megabytes = [
            (size.temp_size_in_bytes + size.argument_size_in_bytes) / 1e6 for size in sizes
        ]
        grown += [[f"`{core}`, ms", *times.values()], [f"`{core}`, MB", *megabytes]]
    growth = tables.table(["Rows × steps", *(f"{b} × {t:,}" for b, t in shapes)], grown)
    return [tables.table(header, compared), growth, tables.machine("jax", "torch")]

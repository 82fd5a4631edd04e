"""What a GPU would run: lowered for CUDA, and emulated on the CPU."""

import functools
import re
from types import SimpleNamespace

import gymnasium as gym
import jax
import numpy as np
import pytest

import episodic_rl as erl
from episodic_rl.actions import actions_of
from episodic_rl.config import CORES
from episodic_rl.errors import Notice
from episodic_rl.kernels import Backend
from episodic_rl.kernels.backend import EMULATE
from episodic_rl.kernels.gated import WIDEST_FUSED
from episodic_rl.learners import sizing
from episodic_rl.learners.feeds import DeviceFeed
from episodic_rl.networks.model import Model
from tests.agents.test_recurrent_dqn import Counter
from tests.support import CARTPOLE, CHAIN, TWO_CPUS, output_of, python, small_agent

GPU = Backend(True, "compiled")
needs_mosaic = pytest.mark.skipif(jax.__version_info__ < (0, 10), reason="see the cuda extra")
enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64
ROWS_OF = 11  # steps, which no other loop has as many trips as
SETTINGS = {
    "pixels": {"env": "episodic_rl/PixelCatch-v0", "core": "none"},
    "r2d2": erl.RecurrentConfig.PRESETS["r2d2"] | {"burn_in": 3},
} | {core: {"core": core, "adapt": False} for core in CORES if core != "none"}


def traced_round(backend=GPU, kind=erl.RecurrentDQN, env=CARTPOLE, seeds=0, **fields):
    """Returns what an agent runs on an accelerator: a draw from replay, and a round of updates."""
    learner = kind(env, **fields | {"sequence_len": ROWS_OF, "buffer_size": 1_000}).run.learner
    algorithm = learner.algorithm.using(backend)
    draw = learner.layout.draw(algorithm.model)
    feed = DeviceFeed(algorithm, learner.buffer, learner.device, draw, seed=0)

    def learn(state):
        return feed.sample_and_learn(state, feed.state, np.float32(0.1), state.shares)

    state = learner.learned
    if seeds:
        learn, state = jax.vmap(learn), jax.tree.map(lambda x: np.stack([x] * seeds), state)
    return jax.jit(learn).trace(state)


def text_of(traced, platform="cuda"):
    return traced.lower(lowering_platforms=(platform,)).as_text()


def control_flow(traced):
    """Returns the kinds of control flow that would leave an accelerator waiting."""

    def walk(jaxpr):
        for equation in getattr(jaxpr, "eqns", ()):
            name, params = equation.primitive.name, equation.params
            if name in ("while", "cond"):
                yield name
            if name == "scan" and params["length"] in (ROWS_OF, ROWS_OF + 1):
                yield "loop over time"
            if (
                not {"grid_mapping", "mesh", "meshes"} & params.keys()
            ):  # a kernel's own do not count
                for inner in jax.tree.leaves(list(params.values())):
                    yield from walk(inner)

    return set(walk(traced.jaxpr))


@pytest.mark.parametrize("agent", [{}, {"kind": erl.RecurrentSAC, "env": "Pendulum-v1"}])
def test_the_default_round_is_plain_xla_with_no_loop_over_time(agent):
    traced = traced_round(**agent)
    assert not control_flow(traced)
    for platform in ("cuda", "rocm", "tpu"):
        assert "custom_call" not in text_of(traced, platform)


@needs_mosaic
@pytest.mark.parametrize("name", SETTINGS)
def test_no_other_round_loops_over_time_where_the_kernel_is_fused(name):
    traced = traced_round(**SETTINGS[name])
    assert not control_flow(traced)
    assert ("mosaic_gpu" in text_of(traced)) == (name in ("r2d2", "gru", "lstm"))


@pytest.mark.parametrize(("backend", "width"), [(Backend(True), 16), (GPU, WIDEST_FUSED + 1)])
def test_an_older_card_or_a_wide_lstm_gets_the_scan(backend, width):
    traced = traced_round(backend, core="lstm", hidden_size=width, adapt=False)
    assert control_flow(traced) == {"loop over time"}
    assert "custom_call" not in text_of(traced)


def test_the_cpus_round_has_loops_and_conditionals():
    assert control_flow(traced_round(Backend())) >= {"loop over time", "cond"}


@pytest.mark.parametrize(
    ("version", "platform", "capability", "fused"),
    [
        ("0.10.2", "gpu", "9.0", "compiled"),
        ("0.10.2", "gpu", "8.6", None),  # LLVM would end the process
        ("0.11.2", "gpu", "8.6", "compiled"),
        ("0.11.2", "gpu", "gfx942", None),
        ("0.11.2", "gpu", "6.1", None),
        ("0.11.2", "tpu", None, None),
        ("9.0.0", "gpu", "9.0", None),
    ],
)
def test_the_kernel_is_fused_only_where_it_is_known_to_compile(
    version, platform, capability, fused, monkeypatch
):
    monkeypatch.setattr(jax, "__version__", version)
    facts = {"compute_capability": capability} if capability else {}
    mesh = SimpleNamespace(local_devices=[SimpleNamespace(platform=platform, **facts)], size=1)
    backend = Backend.of(mesh)
    assert (backend.parallel, backend.fused) == (True, fused)


@needs_mosaic
def test_a_round_lowers_for_many_seeds_and_stays_float32_in_x64_mode():
    with enable_x64():
        text = text_of(traced_round(seeds=2, core="gru+lru"))
    assert "mosaic_gpu" in text
    assert not re.search(r"dot_general.*xf64", text)


@pytest.mark.cpu_only
def test_an_accelerator_learns_from_more_rows_as_often(monkeypatch):
    def trained():
        agent = erl.RecurrentDQN(
            CHAIN, env_kwargs={"length": 3}, hidden_size=8, seed=0, adapt=False
        )
        return agent.train(3_000, progress=False)

    on_cpu = trained()
    monkeypatch.setenv(EMULATE, "1")
    emulated = trained()
    assert str(emulated.device) == "cpu (emulating a GPU)"
    assert emulated.run.learner.feed.draw.rows == 8 * on_cpu.run.learner.feed.draw.rows
    assert emulated.run.progress.updates == on_cpu.run.progress.updates
    assert emulated.evaluate(20).mean == 1


def test_large_pictures_widen_a_batch_less():
    both = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8), actions_of(gym.spaces.Discrete(2))
    for batch_size, rows in ((None, 4), (3, 3)):
        model = Model(erl.RecurrentConfig(batch_size=batch_size), *both, 200, None).using(GPU)
        assert sizing.Layout.first(model.config, 200, 16).drawn_rows(model) == rows


@pytest.mark.cpu_only
def test_a_network_that_loops_over_time_stays_on_the_accelerator(monkeypatch):
    monkeypatch.setenv(EMULATE, "1")
    assert "GPU" in str(small_agent("recurrent", core=Counter()).device)


def test_a_run_moves_between_kinds_of_device(monkeypatch, tmp_path):
    agent = small_agent("recurrent", replay="device", sequence_len=50).train(600, progress=False)
    agent.save(tmp_path / "a.erl")
    monkeypatch.setenv(EMULATE, "1")
    moved = erl.RecurrentDQN.load(tmp_path / "a.erl").train(1_000, progress=False)
    assert moved.run.progress.updates == agent.train(1_000, progress=False).run.progress.updates


@pytest.mark.parametrize(
    "train",
    [
        lambda: small_agent("recurrent", batch_size=256).train(10**5, callback=lambda _: True),
        lambda: small_agent("classic", train_every=999).train(10**5, callback=lambda _: True),
        functools.partial(
            erl.train_on_device, CHAIN, 5_000, core="none", replay_ratio=0.5, adapt=False
        ),
    ],
)
def test_settings_that_leave_too_few_updates_get_a_notice(train):
    with pytest.warns(Notice, match="too few to learn"):
        train()


class Probe(Counter):
    """Notes the precision under which it is traced."""

    seen: list = None
    __hash__ = object.__hash__

    def __call__(self, carry, inputs, is_first):
        if is_first.shape[1] > 1:
            self.seen.append(jax.default_matmul_precision.value)
        return carry, inputs


def test_the_learners_thread_keeps_the_callers_precision():
    class Seen:
        def __init__(self):
            self.append = (values := []).append
            self.values = values

    seen = Seen()
    with jax.default_matmul_precision("highest"):
        small_agent("recurrent", core=Probe(seen=seen)).train(400, progress=False)
    assert set(seen.values) == {"highest"}


DEFAULT_DEVICE = """
import jax, episodic_rl as erl
from tests.support import small_agent

early = small_agent("recurrent", replay="device").train(300, progress=False)
with jax.default_device(jax.devices()[1]):
    for agent in (early, small_agent("recurrent")):
        agent.train(800, progress=False)
        both = agent.run.learner.learned, agent.run.learner.acting._placed
        print(*(d.id for x in both for d in x.params.devices()))
"""


def test_the_default_device_holds_whenever_it_is_set():
    process = python("-c", DEFAULT_DEVICE, env=TWO_CPUS)
    assert output_of(process).split() == ["1"] * 4


@pytest.mark.parametrize("fields", [{"core": "+".join(CORES)}, {"replay": "device", "n_step": 2}])
def test_x64_mode_changes_nothing_on_the_host(fields):
    def make():
        space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
        return gym.wrappers.TransformObservation(gym.make(CARTPOLE), np.float64, space)

    def trained():
        agent = small_agent("recurrent", make, sequence_len=10, memory_size=8, **fields)
        return agent.train(400, progress=False).run.learner.snapshot().weights.params

    with enable_x64():
        found = trained()
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, trained(), atol=2e-3)


def test_x64_mode_learns_on_the_device():
    with enable_x64():
        options = {
            "env_kwargs": {"length": 3},
            "hidden_size": 16,
            "epsilon_end": 0.01,
            "core": "mingru",
        }
        (run,) = erl.train_on_device(CHAIN, 7_000, **options)
    assert run.metrics["return"][-1] > 0.8
    assert run.metrics["memory_helps"][-1] > 0.8

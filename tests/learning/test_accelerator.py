"""What a GPU would run: lowered for CUDA, and emulated on the CPU."""

import functools
import re

import gymnasium as gym
import jax
import numpy as np
import pytest

import episodic_rl as erl
from episodic_rl.actions import actions_of
from episodic_rl.buffers.windows import Slots
from episodic_rl.config import CORES
from episodic_rl.errors import Notice
from episodic_rl.kernels import Backend
from episodic_rl.kernels.backend import EMULATE
from episodic_rl.learning import kinds, sizing
from episodic_rl.learning.device_replay import DeviceReplay
from episodic_rl.networks.model import Model
from tests.agents.test_recurrent_dqn import Counter
from tests.support import CARTPOLE, CHAIN, output_of, python, small_agent

GPU = Backend(True, "compiled")
needs_mosaic = pytest.mark.skipif(jax.__version_info__ < (0, 10), reason="see the cuda extra")
enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64
SETTINGS = {
    "default": {},
    "sac": {},
    "pixels": {"core": "none"},
    "r2d2": erl.RecurrentConfig.PRESETS["r2d2"] | {"burn_in": 3, "sequence_len": 6},
} | {
    core: {"core": core, "action_memory": False, "adapt": False} for core in CORES if core != "none"
}


def lowered(name, backend=GPU, seeds=0):
    """Returns the text of one draw from replay and one update, for CUDA."""
    env = gym.make(
        {"pixels": "episodic_rl/PixelCatch-v0", "sac": "Pendulum-v1"}.get(name, CARTPOLE)
    )
    config = kinds.config_class(env.action_space)(**SETTINGS[name])
    actions = actions_of(env.action_space)
    model = Model(config, env.observation_space, actions, 6).using(backend)
    replay = DeviceReplay(2, 50, 6, config.burn_in, model.carry.size, 2)
    scalars = actions.blank(1), *(np.zeros(1, kind) for kind in ("f", bool, "i"))
    slots = Slots([env.observation_space.sample()[None]], {}, *scalars)
    algorithm = kinds.algorithm_for(model, masked=False)

    def update(state):
        batch = replay.sample(replay.empty(slots), jax.random.key(0))[1]
        return algorithm.update(state, batch, np.float32(0.1))

    state = algorithm.init(model.initial, 0)
    if seeds:
        update, state = jax.vmap(update), jax.tree.map(lambda x: np.stack([x] * seeds), state)
    return jax.jit(update).trace(state).lower(lowering_platforms=("cuda",)).as_text()


def control_flow(text):
    return set(re.findall(r"stablehlo\.(while|case|if)\b", text))


@needs_mosaic
@pytest.mark.parametrize("name", SETTINGS)
def test_the_update_for_cuda_has_no_loop_and_no_conditional(name):
    assert not control_flow(lowered(name))


def test_the_cpus_update_has_both():
    assert control_flow(lowered("default", Backend())) == {"while", "case"}


@needs_mosaic
def test_the_update_lowers_for_many_seeds_and_stays_float32_in_x64_mode():
    with enable_x64():
        text = lowered("default", seeds=2)
    assert "mosaic_gpu" in text
    assert not control_flow(text)
    assert not re.search(r"dot_general.*xf64", text)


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


def test_a_small_network_that_loops_learns_on_the_cpu_unless_a_device_is_named(monkeypatch):
    monkeypatch.setenv(EMULATE, "1")
    with pytest.warns(Notice, match="faster on the CPU"):
        assert str(small_agent("recurrent", core=Counter()).device) == "cpu"
    assert "GPU" in str(small_agent("recurrent", core=Counter(), batch_size=64).device)
    with jax.default_device(jax.devices()[0]):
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
    process = python("-c", DEFAULT_DEVICE, env={"JAX_NUM_CPU_DEVICES": "2"})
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

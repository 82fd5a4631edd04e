import jax
import optax
import pytest

from episodic_rl.learners import cache, programs
from episodic_rl.networks.model import Model
from tests.support import PLAIN, assert_same_state, small_agent

pytestmark = pytest.mark.cpu_only


def trained(**settings):
    return small_agent("recurrent", **PLAIN | settings).train(600, progress=False)


@pytest.fixture
def traces(monkeypatch):
    """Grows whenever a network is traced."""
    calls, unroll = [], Model.unroll
    monkeypatch.setattr(Model, "unroll", lambda *x: calls.append(1) or unroll(*x))
    return calls


def test_a_kept_program_is_not_traced_again_and_learns_the_same(traces, monkeypatch):
    trained()
    traces.clear()
    kept = trained()
    assert not traces
    monkeypatch.setattr(cache, "in_use", lambda: None)
    assert_same_state(kept, trained())
    assert traces


def test_settings_of_the_loop_share_a_program_and_learn_as_they_would_alone(traces, monkeypatch):
    loop = {"log_every": 70, "checkpoint_every": 90, "eval_every": 500, "eval_episodes": 4}
    loop |= {"best_by": "length", "buffer_size": 3_000, "warmup_steps": 300, "replay_ratio": 12}
    loop |= {"schedule_steps": 900, "learning_rate_end": 0.5, "epsilon_steps": 400}
    loop |= {"epsilon_start": 0.7, "epsilon_end": 0.1}
    assert programs.LOOP_SETTINGS - set(loop) == {"num_envs", "async_envs"}  # shapes, or nothing
    small_agent("recurrent").train(600, progress=False)
    traces.clear()
    shared = small_agent("recurrent", **loop).train(600, progress=False)
    assert not traces
    monkeypatch.setattr(cache, "in_use", lambda: None)
    assert_same_state(shared, small_agent("recurrent", **loop).train(600, progress=False))


def test_another_setting_or_precision_is_traced_afresh(traces):
    trained()
    traces.clear()
    trained(gamma=0.123)
    assert traces
    traces.clear()
    with jax.default_matmul_precision("bfloat16"):
        small_agent("recurrent", **PLAIN, gamma=0.123).evaluate(1)
    assert traces


def test_a_users_code_is_traced_every_time(traces):
    for rate in (1e-3, 1e-2):  # a file of settings cannot tell these two apart
        traces.clear()
        trained(optimizer=optax.sgd(rate))
        assert traces


def test_a_damaged_program_is_traced_again(traces, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "in_use", lambda: tmp_path)
    expected = small_agent("recurrent").evaluate(2).returns.tolist()
    (path,) = tmp_path.glob(f"*{cache.PROGRAM}")
    path.write_bytes((whole := path.read_bytes())[:1_000] + bytes(512) + whole[1_512:])
    traces.clear()
    assert small_agent("recurrent").evaluate(2).returns.tolist() == expected
    assert traces
    assert bytes(512) not in path.read_bytes()

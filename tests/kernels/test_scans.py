"""Every form of a recurrence, against a Python loop that JAX differentiates by itself."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from episodic_rl.errors import Notice
from episodic_rl.kernels import Backend, cells, gated, gated_scan, linear_scan
from episodic_rl.kernels.linear import COMPLEX

INTERPRETED = Backend(True, "interpreted")
close = functools.partial(np.testing.assert_allclose, atol=2e-4, rtol=2e-4)
each_cell = pytest.mark.parametrize("cell", [cells.GRU, cells.LSTM], ids=["gru", "lstm"])


def problem(cell, width, rows, steps):
    rng = np.random.default_rng(0)
    shapes = (
        (width, cell.gates * width),
        (cell.parts, rows, width),
        (rows, steps, cell.gates * width),
    )
    kernel, state, inputs = (np.float32(rng.normal(size=shape)) for shape in shapes)
    return kernel / np.float32(width**0.5), state, inputs, rng.random((rows, steps)) < 0.25


def total(cell, backend, kernel, state, inputs, is_first):
    state, outputs = gated_scan(cell, kernel, tuple(state), inputs, is_first, backend)
    return jnp.sin(outputs).sum() + state[-1].sum(), outputs


def gradient(*fixed):
    return jax.grad(functools.partial(total, *fixed), (0, 1, 2), has_aux=True)


@each_cell
def test_the_gated_scan_equals_a_plain_loop(cell):
    def plain(kernel, state, inputs, is_first):
        outputs = []
        for t in range(4):
            state = [part * ~is_first[:, t, None] for part in state]
            gates = (jnp.split(x, cell.gates, -1) for x in (inputs[:, t], state[0] @ kernel))
            state = cell.step(state, *gates)
            outputs.append(state[0])
        return jnp.sin(outputs := jnp.stack(outputs, 1)).sum() + state[-1].sum(), outputs

    both = gradient(cell, Backend()), jax.grad(plain, (0, 1, 2), has_aux=True)
    jax.tree.map(close, *(jax.jit(f)(*problem(cell, 3, 2, 4)) for f in both))


@each_cell
@pytest.mark.parametrize("sizes", [(1, 1, 2), (13, 3, 37), (131, 2, 5)], ids=str)
def test_the_fused_kernel_equals_the_scan(cell, sizes):
    found = [jax.jit(gradient(cell, b))(*problem(cell, *sizes)) for b in (INTERPRETED, Backend())]
    jax.tree.map(close, *found)


def test_the_fused_kernel_maps_over_seeds():
    stacked = [np.stack([x, x[::-1]]) for x in problem(cells.GRU, 5, 2, 6)]
    mapped = (jax.jit(jax.vmap(gradient(cells.GRU, b))) for b in (INTERPRETED, Backend()))
    jax.tree.map(close, *(function(*stacked) for function in mapped))


def wrong_gradient(*arguments):
    to_state, to_x, _ = cells.GRU.gradient(*arguments)
    return to_state, to_x, to_x


@pytest.mark.parametrize(
    ("cell", "fused", "notice"),
    [
        (cells.GRU._replace(gradient=wrong_gradient), "interpreted", "differs from the scan"),
        pytest.param(cells.GRU, "compiled", "failed", marks=pytest.mark.cpu_only),
    ],
)
def test_a_faulty_kernel_gives_way_to_the_scan_with_one_notice(cell, fused, notice):
    backend, arguments = Backend(True, fused, jax.devices()[0]), problem(cell, 4, 2, 5)
    with pytest.warns(Notice, match=notice):
        found = jax.jit(gradient(cell, backend))(*arguments)
    jax.tree.map(close, found, jax.jit(gradient(cell, Backend()))(*arguments))
    jax.eval_shape(gradient(cell, backend), *arguments)  # a second notice would be an error


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("decay_shape", [(1, 1, 2, 3), (2, 5, 2, 3)])
def test_the_linear_scan_equals_a_plain_loop(decay_shape, parallel):
    rng, is_first = np.random.default_rng(0), np.arange(10).reshape(2, 5) % 3 == 2
    shapes = (2, 2, 3), decay_shape, (2, 5, 2, 3)
    arguments = [np.float32(rng.normal(size=shape)) for shape in shapes]

    def ours(*arguments):
        return jnp.sin(linear_scan(*arguments, is_first, Backend(parallel), COMPLEX)).sum()

    def plain(state, decay, inputs):
        state, decay, inputs = (x[..., 0, :] + 1j * x[..., 1, :] for x in (state, decay, inputs))
        result = 0
        for t in range(5):
            state = decay[:, t % decay.shape[1]] * state * ~is_first[:, t, None] + inputs[:, t]
            result += (jnp.sin(state.real) + jnp.sin(state.imag)).sum()
        return result

    both = (jax.jit(jax.value_and_grad(f, (0, 1, 2)))(*arguments) for f in (ours, plain))
    jax.tree.map(close, *both)


@each_cell
def test_the_check_on_first_use_passes_a_sound_kernel(cell):
    assert 0 < gated.disagreement(cell, 9, Backend(True, "interpreted", jax.devices()[0])) < 1e-5


@each_cell
def test_the_fused_kernels_gradient_multiplies_in_float32_as_the_kernel_does(cell):
    text = jax.jit(gradient(cell, INTERPRETED)).lower(*problem(cell, 4, 2, 5)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert len(products) == 2
    assert all("HIGHEST" in line for line in products)

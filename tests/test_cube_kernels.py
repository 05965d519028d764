"""The array definition against loops written from the formulas, and the kernels against it."""

import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numba
import numpy as np
import pytest
from conftest import needs_mlx
from hypothesis import given, settings, strategies as st

from jepalab import LCN, Encoder
from jepalab.cpu import lanes, threads
from jepalab.cube import definition
from jepalab.cube.lcn import Schedule
from jepalab.nn import optim
from jepalab.nn.backend import get_backend


def noise(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def test_the_array_encoder_follows_the_formula():
    (inputs, recurrent, start), x = Encoder(3, 2, history=2).reservoir, noise(8)
    slices = list(start.astype(float))
    for c in range(10):
        total = np.zeros(8)
        for v, axis in itertools.product(range(8), range(3)):
            u = v ^ (1 << axis)
            total[v] += inputs[v, axis] * x[(u ^ c) % 8]
            total[v] += sum(recurrent[v, m, axis] * slices[m][u] for m in range(2))
        slices.insert(0, 0.7 * slices[0] + 0.3 * np.tanh(total))
    found = definition.encode(np, definition.Reservoir(inputs, recurrent, start), x[None], 10, 0.3)
    np.testing.assert_allclose(found[0], slices[0], atol=1e-6)


def test_the_array_lcn_follows_the_formula():
    weights, x = noise(4, 3, 2, 8), noise(8)
    stack = [np.zeros(8), x]
    for z in range(4):
        total = np.zeros(8)
        for v, axis, tap in itertools.product(range(8), range(3), range(2)):
            total[v] += weights[z, axis, tap, v] * stack[z + tap][v ^ (1 << axis)]
        stack.append(np.tanh(total))
    np.testing.assert_allclose(definition.lcn(np, weights, x[None])[0], stack[-1], atol=1e-6)
    np.testing.assert_allclose(definition.lcn(np, weights, x[None], False)[0], total, atol=1e-6)


@pytest.mark.parametrize("backend", ["jax", pytest.param("mlx", marks=needs_mlx)])
def test_the_definition_runs_and_is_differentiable_on_a_backend(backend):
    be, encoder, net, x = get_backend(backend), Encoder(4, 3, 5), LCN(3, 3, 2), noise(5, 16)
    codes = definition.encode(be.xp, be.put(encoder.reservoir), be.put(x), 5, 0.25)[:, :8]
    np.testing.assert_allclose(np.asarray(codes), encoder.encode(x), atol=1e-5)
    differentiate = be.value_and_grad(lambda w: definition.lcn_loss(be.xp, w, codes, codes))
    gradient = np.asarray(differentiate(be.put(net.weights))[1])
    np.testing.assert_allclose(gradient, net.gradient(codes, codes), atol=1e-5)


def test_tanh():
    @numba.njit
    def apply(x):
        for at in range(0, len(x), 8):
            lanes.store(x, at, lanes.tanh(lanes.load(x, at, 8)))
        return x

    x = np.append(np.linspace(-12, 12, 80_000), [0, 1e-20, 1e30, -np.inf] * 2).astype(np.float32)
    np.testing.assert_allclose(apply(x.copy()), np.tanh(x.astype(float)), rtol=2e-6)
    assert np.isnan(apply(np.full(8, np.nan, np.float32))).all()


@settings(max_examples=60)
@given(st.data(), st.integers(2, 9), st.integers(1, 21), st.integers(1, 13), st.integers(1, 40))
def test_the_encoder_kernel_equals_the_definition(data, dim, passes, history, n):
    k, leak = data.draw(st.integers(1, dim - 1)), data.draw(st.floats(0, 1))
    encoder, x = Encoder(dim, k, passes, leak, history=history, seed=n), noise(n, 2**dim)
    expected = definition.encode(np, encoder.reservoir, x, passes, leak)[:, : 2**k]
    np.testing.assert_allclose(encoder.encode(x), expected, atol=2e-5)


@settings(max_examples=100)
@given(st.data(), st.integers(1, 9), st.integers(1, 9), st.integers(1, 7), st.booleans())
def test_the_lcn_kernel_equals_the_definition(data, dim, depth, span, last_tanh):
    n, width, wanted = (data.draw(st.integers(1, most)) for most in (70, 2**dim, 2**dim))
    net = LCN(dim, depth, span, last_tanh, seed=n)
    x, y, weights = noise(n, width), noise(n, wanted, seed=1), net.weights.astype(float)
    expected = definition.lcn(np, weights, x, last_tanh)[:, :wanted]
    np.testing.assert_allclose(net.predict(x, wanted), expected, atol=5e-5)
    # A complex step gives the exact slope along a direction, with no compiling for each size.
    gradient, direction = net.gradient(x, y), noise(*weights.shape, seed=2).astype(float)
    slope = definition.lcn_loss(np, weights + 1e-20j * direction, x, y, last_tanh).imag * 1e20
    tolerance = 1e-4 * float(np.linalg.norm(gradient)) + 1e-6
    assert (gradient * direction).sum() == pytest.approx(slope, abs=tolerance)


@pytest.mark.parametrize("dim", [2, 6])
def test_fit_equals_autodiff_with_adam(dim):
    net, x, y = LCN(dim, 4, 3), noise(45, 2**dim), noise(45, 3, seed=1)
    be, schedule = get_backend("jax"), Schedule(5, None, 0.03, 0.05)
    weights, moments = net.weights, optim.init_adamw(net.weights)
    differentiate = jax.jit(jax.grad(lambda w: definition.lcn_loss(jnp, w, x, y)))
    np.testing.assert_allclose(net.gradient(x, y), differentiate(weights), atol=1e-4)
    for epoch in range(5):
        rates = 0.03 * (0.05 + 0.95 * np.cos(np.pi * epoch / 10) ** 2), 0
        gradient = differentiate(weights)
        weights, moments = optim.adamw(be, weights, gradient, moments, lambda _, r=rates: r)
    net.fit(x, y, schedule)
    np.testing.assert_allclose(net.weights, weights, atol=1e-3)


@pytest.mark.parametrize(
    ("dim", "history", "radius"),
    [
        (2, 3, 0.999),
        (5, 1, 0.999),
        (5, 8, 0.999),
        (6, 8, 0.5),
        (6, 3, 1.2),
        (7, 8, 0.999),
        (4, 40, 0.999),
    ],
)
@pytest.mark.parametrize("seed", [0, 1])
def test_the_delay_line_has_its_spectral_radius(dim, history, radius, seed):
    recurrent, n = Encoder(dim, 1, history=history, radius=radius, seed=seed).reservoir[1], 2**dim
    companion = np.eye(history * n, k=-n)
    for v, m, axis in np.ndindex(recurrent.shape):
        companion[v, m * n + (v ^ (1 << axis))] = recurrent[v, m, axis]
    assert np.abs(np.linalg.eigvals(companion)).max() == pytest.approx(radius, rel=1e-3)


def test_a_result_depends_on_neither_batch_nor_threads(monkeypatch):
    monkeypatch.setattr(threads, "_LEAST_WORK", 1)
    encoder, net, x = Encoder(6, 5), LCN(6, 7), noise(203, 64)
    alone = [np.stack([call(field) for field in x]) for call in (encoder.encode, net.predict)]
    gradients = []
    for count in (1, 2, 3, 40):
        monkeypatch.setenv("JEPALAB_THREADS", str(count))
        assert np.array_equal(encoder.encode(x[::-1])[::-1], alone[0])
        assert np.array_equal(net.predict(x[5:]), alone[1][5:])
        gradients.append(net.gradient(x, x))
        np.testing.assert_allclose(gradients[-1], gradients[0], rtol=1e-4, atol=1e-3)


def test_callers_may_use_threads_and_forks():
    encoder, x = Encoder(), noise(500, 256)
    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(c, encoder.encode(x)) for c in pool.map(encoder.encode, [x] * 8))
    script = (
        "import multiprocessing as m, numpy as np, jepalab; e = jepalab.Encoder();"
        "x = np.ones((500, 256)); c = e.encode(x);"
        "assert (m.get_context('fork').Pool(1).apply(e.encode, [x]) == c).all();"
        "from jepalab.cube.kernels.reservoir import _episodes;"
        "assert _episodes.stats.cache_hits and not _episodes.stats.cache_misses"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_a_cached_kernel_follows_a_change_in_what_it_imports(tmp_path):
    (tmp_path / "main.py").write_text(
        "from jepalab.cpu.compiling import kernel\nfrom sizes import SIZE\n"
        "@kernel\ndef size():\n    return SIZE\nprint(size())"
    )
    for size in (1, 22):
        (tmp_path / "sizes.py").write_text(f"SIZE = {size}")
        assert int(subprocess.check_output([sys.executable, tmp_path / "main.py"])) == size

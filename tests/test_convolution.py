"""Convolution on each backend against SciPy, and jepalab's own kernels against XLA's gradients."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import signal, special, stats
from test_nn import close, noise

from jepalab.nn import losses, optim, views
from jepalab.nn.backend import get_backend, margins, rectified
from jepalab.nn.pooling import grid_means

# Shapes of the input and the kernel, the stride, and whether it pools. No size fills a tile.
LAYERS = [
    ((5, 9, 7, 3), (3, 3, 3, 20), 1, True),
    ((3, 8, 8, 5), (4, 4, 5, 33), 2, False),
    ((7, 31, 3), (5, 3, 17), 1, True),
    ((301, 1, 41), (1, 41, 70), 1, False),
    ((4, 17, 2), (7, 2, 8), 3, True),
    ((29, 5, 7, 16), (3, 3, 16, 48), 1, True),  # this and the next go by Winograd's method
    ((43, 21, 48), (5, 48, 16), 1, False),
]


@pytest.mark.parametrize(("shape", "sides", "stride", "pool"), LAYERS)
def test_it_is_scipys_correlation(be, shape, sides, stride, pool):
    x, kernel, bias = noise(*shape), noise(*sides, seed=1) / 4, noise(sides[-1], seed=2)
    padded = np.pad(x, [(0, 0), *margins(shape[1:-1], sides[:-2], stride), (0, 0)])
    each = [signal.correlate(padded, one[None], "valid") for one in np.moveaxis(kernel, -1, 0)]
    expected = np.concatenate(each, axis=-1)[:, *[slice(None, None, stride)] * (x.ndim - 2)]
    given = be.put((x, kernel, bias))
    close(be.conv(*given[:2], stride), expected)
    close(be.conv_relu(*given, stride, pool), rectified(np, expected + bias, pool))


def gradient_errors(shape, sides, stride, pool, may_round):
    get_backend("jax")
    import jax

    from jepalab.nn.jax_convolution import convolve

    def xla(x, kernel, bias):
        axes = ("NHWC", "HWIO", "NHWC") if x.ndim == 4 else ("NHC", "HIO", "NHC")
        y = jax.lax.conv_general_dilated(
            x, kernel, [stride] * (x.ndim - 2), "SAME", None, None, axes
        )
        return rectified(jax.numpy, y + bias, pool)

    def gradients(layer):
        # Rounded beforehand, so that rounding turns no ReLU on or off.
        given = [
            noise(*x, seed=1).astype(jax.numpy.bfloat16).astype("f")
            for x in (shape, sides, sides[-1:])
        ]
        return jax.jit(jax.grad(lambda *x: jax.numpy.sin(layer(*x)).sum(), (0, 1, 2)))(*given)

    ours = gradients(lambda *x: convolve(*x, stride, pool, may_round))
    return [
        np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(ours, gradients(xla), strict=True)
    ]


@pytest.mark.parametrize("layer", LAYERS)
def test_its_gradients_are_xlas(layer):
    assert max(gradient_errors(*layer, False)) < 2e-5
    assert max(gradient_errors(*layer, True)) < 1e-2


@pytest.mark.slow
def test_a_processor_with_narrow_vectors_gets_the_same():
    script = (
        "from test_convolution import *; print(max(max(gradient_errors(*x, True)) for x in LAYERS))"
    )
    plain = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    assert (
        float(subprocess.check_output([sys.executable, "-c", script], env=os.environ | plain))
        < 2e-5
    )


def test_a_kernel_that_does_not_fit_is_refused_before_any_memory_is_read():
    be = get_backend("jax")
    with pytest.raises(ValueError, match="does not fit"):
        be.conv(noise(2, 8, 3), noise(3, 4, 5))
    with pytest.raises(ValueError, match="nothing to convolve"):
        be.conv_relu(noise(2, 1, 3), noise(3, 3, 5), noise(5), pool=True)


def test_causal_attention_sees_nothing_later(be):
    q, k, v = (noise(2, 2, 6, 8, seed=seed) for seed in range(3))
    scores = np.where(np.tri(6, dtype=bool), q @ k.swapaxes(2, 3) / 8**0.5, -np.inf)
    close(be.attention(*be.put((q, k, v)), causal=True), special.softmax(scores, axis=-1) @ v)


def test_normal_draws_are_normal_and_split_keys_independent(be):
    keys = be.split(be.put(np.array([1, 2], np.uint32)), 2)
    a, b = (np.asarray(be.normal(keys[at], (5000,))) for at in (0, 1))
    assert stats.kstest(a, "norm").pvalue > 0.001 and abs(np.corrcoef(a, b)[0, 1]) < 0.05


@pytest.mark.parametrize("shape", [(40, 10), (10, 40), (3, 3, 20, 140)])
def test_muon_moves_about_equally_along_the_gradients_directions(be, shape):
    gradient, zeros = 1e-9 * noise(*shape), np.zeros(shape, np.float32)
    moved, _ = optim.muon(be, *be.put((zeros, gradient, zeros)), 1.0, 0.0)
    step = (
        -np.asarray(moved).reshape(-1, shape[-1])[:, :128]
        / max(shape[-1] / np.prod(shape[:-1]), 1) ** 0.5
    )
    left, _, right = np.linalg.svd(gradient.reshape(-1, shape[-1])[:, :128], full_matrices=False)
    sizes = np.diag(left.T @ step @ right.T)
    close(left * sizes @ right, step)
    assert 0.6 < sizes.min() < sizes.max() < 1.25


def test_a_view_is_a_part_of_its_own_item(be):
    key, levels = be.put(np.array([1, 2], np.uint32)), 100 * np.arange(3, dtype=np.float32)
    ramps = levels[:, None, None] + np.arange(40, dtype=np.float32)[:, None]
    still = dict.fromkeys(("stretch", "gap", "gain", "drift"), 0)
    found = np.asarray(be.compile(lambda x: views.of_series(be, key, x, 4, 0.5, **still))(ramps))
    assert (
        found.shape == (12, 20, 1) and (found // 100 == np.repeat(range(3), 4)[:, None, None]).all()
    )
    np.testing.assert_allclose(np.diff(found, axis=1), 20 / 19, atol=0.01)
    pictures = be.put(np.repeat(ramps[:, :, None], 24, axis=2))
    found = np.asarray(be.compile(lambda x: views.of_images(be, key, x, 4, light=0))(pictures))
    assert found.shape == (12, 20, 12, 1) and np.ptp(found, axis=2).max() < 1e-3
    assert ((found + 0.01) // 100 == np.repeat(range(3), 4)[:, None, None, None]).all()


def test_views_that_agree_cost_less_than_chance(be):
    agreeing, unrelated = be.put((np.repeat(noise(16, 1, 64), 3, axis=1), noise(16, 3, 64)))
    assert float(losses.other_views(be, agreeing, agreeing, 10)) < 0.01
    close(losses.other_views(be, unrelated, unrelated, 0), np.log(16))


def test_grid_means_keep_a_level_and_the_order_of_places():
    close(grid_means(np, np.full((2, 7, 5, 3), 4, np.float32), 2), np.full((2, 12), 4))
    x = noise(2, 6, 3)
    close(grid_means(np, x, 1), x.mean(axis=1))
    close(grid_means(np, x, 9), x.reshape(2, -1))

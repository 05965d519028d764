"""Layers, losses and optimisers on each backend, against plain NumPy."""

import numpy as np
import pytest

from jepalab.nn import losses, optim


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def close(found, expected):
    np.testing.assert_allclose(np.asarray(found), expected, rtol=2e-4, atol=2e-5)


def test_rope_multiplies_pairs_by_a_complex_phase(be):
    x = noise(2, 3, 7, 8)
    phase = np.exp(1j * np.arange(7)[:, None] * 10_000.0 ** (-np.arange(4) / 4))
    close(be.rope(be.put(x)), (x.view(np.complex64) * phase).view(float))


def test_attention_sees_only_what_is_visible(be):
    q, k, v = noise(3, 1, 2, 5, 4)
    weights = np.exp(q @ k[:, :, :3].swapaxes(-1, -2) / 2)
    expected = weights / weights.sum(axis=-1, keepdims=True) @ v[:, :, :3]
    close(be.attention(*be.put([q, k, v, np.arange(5)[None] < 3])), expected)


def test_vicreg_terms(be):
    x = noise(50, 6) * np.float32([0.1, 0.5, 2, 2, 2, 2])
    off_diagonal = np.cov(x.T) - np.diag(x.var(axis=0, ddof=1))
    close(losses.covariance_penalty(be, be.put(x)), (off_diagonal**2).sum() / 6)
    close(losses.variance_hinge(be, be.put(x), 1), (1 - (x.var(0)[:2] + 1e-4) ** 0.5).sum() / 6)
    close(losses.cosine_loss(be, be.put(x), be.put(-3 * x)), 2)


def test_info_nce_is_corrected_cross_entropy_and_skips_rows_without_an_answer(be):
    queries, keys = noise(3, 4), noise(5, 4, seed=1)
    log_chance = np.float32([0, -1, -2, 0, 1e4])
    cosine = queries @ keys.T / np.outer(*(np.linalg.norm(x, axis=1) for x in (queries, keys)))
    odds = np.exp(9 * cosine - log_chance)
    expected = -np.log(odds[[0, 1], [2, 0]] / odds[:2].sum(axis=1)).sum() / 3
    arrays = be.put([queries, keys, np.int32([2, 0, -1]), log_chance])
    close(losses.info_nce(be, *arrays, 9), expected)


def test_adamw_follows_its_definition(be):
    expected, m, v = noise(4).astype(float), 0, 0
    weights, moments = be.put([{"w": noise(4)}, optim.init_adamw({"w": noise(4)})])
    for t in range(1, 6):
        g = noise(4, seed=t)
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        expected -= 0.1 * (m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8) + expected / 2)
        weights, moments = optim.adamw(be, weights, be.put({"w": g}), moments, lambda _: (0.1, 0.5))
    close(weights["w"], expected)


def test_schedules(be):
    progress = be.put(np.float32([0, 0.025, 0.3, 0.6, 0.7, 1]))
    close(optim.trapezoid(be, progress, 0.05, 0.4), [0, 0.5, 1, 1, 0.75, 0])
    close(optim.cosine_trapezoid(be, progress, 0.05, 0.4), [0, 0.5, 1, 1, 0.853553, 0])


@pytest.mark.parametrize("shards", [1, 2, 3, 4])
def test_the_mean_over_shards_is_the_whole_batchs(be, shards):
    x, w = noise(12, 3), noise(3, seed=1)
    differentiate = be.compile(be.mean_value_and_grad(lambda w, x: ((x @ w) ** 2).mean()))
    value, gradient = differentiate(w, x.reshape(shards, -1, 3))
    close(value, ((x @ w) ** 2).mean())
    close(gradient, 2 * (x @ w) @ x / 12)


def test_uniform_is_a_function_of_its_key(be):
    first, again, other = (
        np.asarray(be.uniform(be.put(np.uint32([1, key])), (4000,))) for key in (2, 2, 3)
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert np.quantile(first, [0, 0.25, 1]) == pytest.approx([0, 0.25, 1], abs=0.03)

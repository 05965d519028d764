import numpy as np
import pytest

from jepalab import measures


def test_effective_rank_of_known_spectra():
    assert measures.effective_rank(np.eye(7)) == pytest.approx(7)
    assert measures.effective_rank(np.ones((50, 9))) == pytest.approx(1, abs=1e-4)
    assert measures.effective_rank(np.diag([2.0, 1, 1])) == pytest.approx(2**1.5)
    assert measures.effective_rank(np.zeros((5, 3))) == 1


def test_a_constant_with_a_little_noise_is_collapsed():
    noise = np.random.default_rng(0).standard_normal((500, 256))
    assert measures.is_collapsed(1 + 0.05 * noise)
    assert not measures.is_collapsed(1 + noise)


def test_independent_trials_get_wilsons_interval():
    interval = measures.percent_interval(np.arange(100) < 80, np.arange(100), most=100)
    assert interval == pytest.approx((71.12, 86.66), abs=1e-2)


def test_repeating_every_trial_does_not_narrow_the_interval():
    hits, units = np.arange(100) < 80, np.arange(100)
    repeated = measures.percent_interval(np.tile(hits, 9), np.tile(units, 9), most=900)
    assert repeated == pytest.approx(measures.percent_interval(hits, units, most=100))


def test_the_probe_finds_linear_structure_and_only_that():
    x = np.random.default_rng(0).standard_normal((1200, 5))
    for labels, expected in ((x[:, 0] > 0, 1), (x[:, 0] * x[:, 1] > 0, 0.5)):
        named = measures.linear_probe(x[:600], labels[:600].astype(int), x[600:])
        assert (named == labels[600:]).mean() == pytest.approx(expected, abs=0.08)

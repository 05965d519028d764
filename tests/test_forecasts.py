import numpy as np
import pytest
from scipy.signal import lfilter

from jepalab import signal
from jepalab.signal import pump


def cycle(n, noise=0.1, seed=0):
    return (
        100
        + np.sin(2 * np.pi * np.arange(n) / 24)
        + np.random.default_rng(seed).normal(0, noise, n)
    )


def test_a_cycle_is_continued_with_an_interval_as_wide_as_its_noise():
    result = signal.forecast(cycle(4000), 48, backtest=True)
    np.testing.assert_allclose(result["forecast"]["0"], cycle(4048, 0)[4000:], atol=0.08)
    width = np.subtract(result["upper"]["0"], result["lower"]["0"])
    np.testing.assert_allclose(width, 2 * 1.645 * 0.1, rtol=0.2)
    test = result["backtest"]
    assert test["mse"] == pytest.approx(0.01 / 0.51, rel=0.15) and 0.86 < test["coverage"] < 0.94
    assert test["baselines"]["seasonal repeat"] == pytest.approx(0.02 / 0.51, rel=0.15)


def test_an_autoregression_gets_its_known_error():
    x = lfilter([1], [1, -0.8], np.random.default_rng(1).normal(size=20_000))
    test = signal.forecast(x, 1, backtest=True)["backtest"]
    assert test["mse"] == pytest.approx(1 - 0.8**2, rel=0.08)
    assert test["baselines"]["last value"] == pytest.approx(2 * (1 - 0.8), rel=0.08)


def test_codes_beat_ridge_on_a_nonlinear_signal():
    x = [0.3]
    for _ in range(5000):
        x.append(3.9 * x[-1] * (1 - x[-1]))
    test = signal.forecast(x, 1, backtest=True)["backtest"]
    assert "codes" in test["method"] and test["mse"] < 0.8 * test["baselines"]["ridge"]


def test_a_backtest_chooses_and_scales_without_its_test_part():
    x = cycle(2000)
    y = x.copy()
    y[-1] += 1000  # only the last forecast's last step can be off
    clean, spoiled = (signal.forecast(one, 4, backtest=True)["backtest"] for one in (x, y))
    added = 1000**2 / x[:1200].var() / (4 * clean["origins"])
    assert spoiled["method"] == clean["method"]
    assert spoiled["mse"] - clean["mse"] == pytest.approx(added, rel=1e-3)


def test_missing_values_at_the_end_are_forecast_over():
    x = cycle(3000)
    x[-30:] = x[::41] = np.nan
    result = signal.forecast(x, 12)
    np.testing.assert_allclose(result["forecast"]["0"], cycle(3012, 0)[3000:], atol=0.12)


def test_a_model_forecasts_a_file_too_short_to_learn_from(tmp_path):
    signal.fit(cycle(3000), out=tmp_path / "run")
    result = signal.forecast(cycle(40, seed=1), 48, model=tmp_path / "run")
    np.testing.assert_allclose(result["forecast"]["0"], cycle(88, 0)[40:], atol=0.15)


def test_a_model_knows_more_of_the_range_than_a_short_file(tmp_path):
    slow = np.sin(np.arange(3000) / 50)
    signal.fit(slow, out=tmp_path / "run")
    result = signal.forecast(slow[40:110], 100, model=tmp_path / "run")
    np.testing.assert_allclose(result["forecast"]["0"], slow[110:210], atol=0.1)


def test_many_channels_share_one_readout():
    shifts = np.arange(20)
    result = signal.forecast(np.column_stack([cycle(620, seed=n)[n:][:600] for n in shifts]), 6)
    expected = cycle(626, 0)[600 + shifts[:, None] + np.arange(6)]
    np.testing.assert_allclose(list(result["forecast"].values()), expected, atol=0.15)


def test_the_command(tmp_path, cli):
    pump.frame().head(2000).rename({"pressure": r"$\frac$"}).write_csv(path := tmp_path / "a.csv")
    command = "signal", "forecast", path, "--horizon", 2, "--backtest"
    result = cli(*command, "--plot", tmp_path / "a.svg", "--json").json
    assert result["times"] == ["2026-05-05 09:20:00", "2026-05-05 09:21:00"]
    assert list(result["forecast"]) == [r"$\frac$", "vibration", "temperature"]
    assert "<svg" in (tmp_path / "a.svg").read_text()
    assert "seasonal repeat" in cli(*command).out

"""Forecasts of ordinary, awkward series are the ones that a person would draw."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings, strategies as st

from jepalab import InputError, signal
from jepalab.signal.prediction import outliers, seasons
from jepalab.signal.prediction.combination import Combination
from jepalab.signal.prediction.history import History
from jepalab.signal.prediction.smoothing import _smooth, seasonal_median
from jepalab.tables.series import Channel


def wave(n, period=24):
    return 1000 + 500 * np.sin(2 * np.pi * np.arange(n) / period)


def noise(n, size, seed=0):
    return np.random.default_rng(seed).normal(0, size, n)


def bands(data, horizon, **options):
    result = signal.forecast(data, horizon, **options)
    return (np.array(*result[key].values()) for key in ("forecast", "lower", "upper"))


@pytest.mark.parametrize("n", [120, 720])
@pytest.mark.parametrize("rows", [[-1], [-10], [0], range(-40, -28), [-3, -27, 30]], ids=str)
def test_spikes_and_events_do_not_steer_it(n, rows):
    x = wave(n) + noise(n, 20)
    x[list(rows)] += 1e7
    middle, lower, upper = bands(x, 24)
    np.testing.assert_allclose(middle, wave(n + 24)[n:], atol=60)
    assert (upper - lower).max() < 300


@pytest.mark.parametrize("since", [12, 40, 200])
def test_a_step_is_the_new_level_and_no_trend(since):
    x = 100 + noise(300, 1) + 50 * (np.arange(300) >= 300 - since)
    np.testing.assert_allclose(next(bands(x, 30)), 150, atol=4)


def test_a_peak_that_comes_every_year_is_no_outlier():
    sales = np.where(np.arange(60) % 12 == 11, 900, 100.0) + noise(60, 3)
    frame = pd.DataFrame({"sales": sales}, pd.period_range("2019-01", periods=60, freq="M"))
    for years in (2, 3, 5):
        result = signal.forecast(frame[-12 * years :], 12)
        np.testing.assert_allclose(result["forecast"]["sales"], [100] * 11 + [900], rtol=0.1)


def test_growth_does_not_explode():
    index = 30 * np.exp(np.cumsum(np.linspace(0, 0.025, 100) + noise(100, 0.003)))
    middle = next(bands(index, 8))
    assert index[-1] < middle[0] < middle[-1] < 1.3 * index[-1]


def test_eight_rows_are_enough():
    middle, lower, upper = bands([10.0, 12.1, 13.9, 16, 18.2, 19.9, 22, 24.1], 3)
    np.testing.assert_allclose(middle, [26, 28, 30], atol=1)
    assert (lower < middle).all() and (middle < upper).all()
    with pytest.raises(InputError, match="at least 8"):
        signal.forecast([1.0, 3, 2, 4, 3, 5, 4], 3)
    with pytest.raises(InputError, match="too short for a backtest"):
        signal.forecast(noise(30, 1), 3, backtest=True)


def test_counts_are_never_negative_and_slow_sellers_keep_their_rate():
    assert min(map(np.min, bands(np.linspace(400, 5, 90) + noise(90, 1), 30))) == 0
    rng = np.random.default_rng(0)
    middle, lower, _ = bands((rng.random(400) < 0.2) * rng.integers(1, 5, 400), 14)
    assert lower.min() == 0 and middle == pytest.approx(0.5, abs=0.2)
    assert next(bands(np.linspace(400, -5, 90) + noise(90, 1), 30))[-1] < -100


def test_two_waves_in_a_short_series_go_to_ridge():
    x = wave(310, 17.3) + wave(310, 7.7)
    np.testing.assert_allclose(next(bands(x[:300] + noise(300, 5), 10)), x[300:], atol=30)


def test_intervals_of_short_random_walks_hold_about_their_share():
    walks = [100 + noise(66, 1, seed).cumsum() for seed in range(100)]
    found = [(x[60:], *bands(x[:60], 6)) for x in walks]
    assert 0.85 < np.mean([(low < x) & (x < high) for x, _, low, high in found]) < 0.99


@settings(max_examples=120)
@given(
    st.integers(8, 200),
    st.integers(1, 60),
    st.sets(st.sampled_from(["wave", "trend", "growth", "step", "spike", "gap", "counts"])),
    st.sampled_from([1e-9, 1, -1, 1e12]),
    st.integers(0, 2**32),
)
def test_any_forecast_is_finite_and_near_the_data(n, horizon, traits, scale, seed):
    rng, at = np.random.default_rng(seed), np.arange(n)
    x = 10 + rng.normal(0, 0.5, n)
    x += 5 * np.sin(at * 2 * np.pi / rng.integers(2, 30)) * ("wave" in traits)
    x += rng.normal() * at * ("trend" in traits) + 1.1 ** (at * 60 / n) * ("growth" in traits)
    x[rng.integers(n) :] += rng.normal(0, 30) * ("step" in traits)
    x = np.maximum(x - np.median(x), 0).round(1) if "counts" in traits else x
    x[rng.integers(n)] += 10 ** rng.uniform(1, 8) * ("spike" in traits)
    if "gap" in traits:
        x[rng.integers(n) :][: n // 4] = np.nan
    x, (middle, lower, upper) = x * scale, bands(x * scale, horizon)
    low, high = np.nanmin(x), np.nanmax(x)
    # Rows that are missing at the end count as steps ahead.
    known = n - np.isnan(x[::-1]).argmin()
    room = (high - low) * ((1.25 + 3 * horizon / known) ** (1 + -(-(n - known) // horizon)) - 1)
    assert (low - 1.001 * room <= middle).all() and (middle <= high + 1.001 * room).all()
    assert np.isfinite([lower, upper]).all() and (lower <= middle).all() and (middle <= upper).all()
    assert low < 0 or lower.min() >= 0


def test_a_method_that_runs_away_is_left_out():
    history = History([Channel("x", noise(50, 1), np.zeros(50, bool))], [1], 50, 50, 2)
    methods = {"wild": lambda *_: np.array([[0, 40.0]]), "tame": lambda *_: np.array([[1, 0.5]])}
    combined = Combination(history, methods, {"wild": 0.9, "tame": 0.1})
    np.testing.assert_allclose(combined(0, history.channels[0], np.array([50])), [[1, 0.5]])


def test_smoothing_and_the_median_give_their_textbook_values():
    y, ahead = noise(40, 1), np.zeros((1, 2))
    grid = np.array([[0.3, 0, 0, 0]])
    _smooth(y, np.zeros(1), 0.0, 0.0, 1, 1, grid, np.ones(1), np.array([40]), ahead)
    np.testing.assert_allclose(ahead, pd.Series(y).ewm(alpha=0.3, adjust=False).mean().iloc[-1])
    days = np.array([[1.0, 2, 3, 4, 5, 99], [10, 10, 10, 10, 10, 10]]).T.ravel()
    assert seasonal_median(days, np.array([12]), 2, 3).tolist() == [[3.5, 10, 3.5]]


def test_plain_noise_has_no_outliers_and_seldom_a_cycle():
    series = [noise(200, 1, seed) for seed in range(50)]
    assert not any(outliers.cleaned(x, np.zeros(200, bool), 1)[1] for x in series)
    assert sum(seasons.period(x, [7], 100) > 1 for x in series) < 8
    assert sum(seasons.period(x + wave(200, 9) / 300, [7], 100) == 9 for x in series) > 47


def test_a_forecast_as_a_table_and_in_full(tmp_path, cli):
    days = pd.date_range("2024-01-01", periods=30)
    values = 23_290_000 + noise(60, 1000)
    frame = pd.DataFrame({"shop": ["=1+1"] * 30 + ["b"] * 30, "day": [*days, *days], "y": values})
    frame.to_csv(path := tmp_path / "a.csv", index=False)
    command = "signal", "forecast", path, "--horizon", 2
    printed = cli(*command).out
    assert "2024-01-31  232" in printed and "e+0" not in printed.split("Made of")[0]
    result = cli(*command, "--table", tmp_path / "f.csv", "--json").json
    for name in ("f.csv", "f.parquet", "f.parquet"):  # its own files are replaced
        assert cli(*command, "--table", tmp_path / name).status == 0
    table = pl.read_parquet(tmp_path / "f.parquet")
    assert table.columns == ["series", "channel", "step", "time", "forecast", "lower", "upper"]
    assert table["upper"][2:].to_list() == result["results"][1]["upper"]["y"]
    assert (tmp_path / "f.csv").read_text().splitlines()[1].startswith("'=1+1,y,1,2024-01-31")
    assert signal.to_frame(result).equals(table)
    assert signal.to_frame(result, "pandas").time[1] == pd.Timestamp("2024-02-01")
    assert "--table" in cli(*command, "--out", tmp_path / "g.csv").err

import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, strategies as st
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

from jepalab import InputError, runs, signal
from jepalab.signal import kernels, pump
from jepalab.signal.detection import stretches

N, AT = 8000, 6000


def wave(n=N, seed=0):
    t = np.arange(n)
    return np.sin(t / 8) + 0.5 * np.sin(t / 4 + 1) + np.random.default_rng(seed).normal(0, 0.05, n)


def faulty(kind="dip"):
    x, part = wave(), slice(AT, AT + 100)
    x[part] = {
        "dip": np.minimum(x[part], 0.2),
        "spike": x[part] + 1.5 * (np.arange(100) == 50),
        "noise": x[part] + np.random.default_rng(1).normal(0, 0.2, 100),
        "smooth": np.convolve(x, np.ones(5) / 5, "same")[part],
        "fast": x[AT : AT + 200 : 2],
        "backwards": x[part][::-1],
        "level": x[part] + 1,
    }[kind]
    return x


def peaks(data, **options):
    return [one["peak"] for one in signal.anomalies(data, **options)["anomalies"]]


@pytest.fixture(scope="module")
def readings(tmp_path_factory):
    return signal.example(tmp_path_factory.mktemp("pump") / "pump.csv")["out"]


@pytest.mark.parametrize("train", [None, 3000])
@pytest.mark.parametrize("kind", ["dip", "spike", "noise", "smooth", "fast", "backwards", "level"])
def test_each_kind_of_fault_is_found_and_nothing_else(kind, train):
    found = peaks(faulty(kind), train=train)
    assert found and all(AT - 30 < peak < AT + 130 for peak in found)


@pytest.mark.parametrize("train", [None, 3000])
def test_clean_signals_are_reported_clean(train):
    rng, t = np.random.default_rng(3), np.arange(20_000)
    noise = rng.normal(size=len(t))
    clean = [
        wave(len(t)),
        noise,
        lfilter([1], [1, -0.9], noise),
        noise.cumsum(),
        rng.poisson(2, len(t)),
    ]
    clean += [np.sin(t / 7.3) + np.sin(t / 2.1), t % 50, t / 300 + wave(len(t))]
    assert peaks(np.column_stack(clean), train=train) == []


def test_a_fault_that_happens_three_times_does_not_excuse_itself():
    x, places = wave(), [1000, 3011, 6027]  # the same phase
    x[places] += 3
    np.testing.assert_allclose(sorted(peaks(x)), places, atol=10)


def test_units_offsets_and_holes_change_nothing():
    x = faulty()
    clean = signal.anomalies(x)["scores"]
    for other in (1e9 + x, 1e-200 * x, 1e200 * x):
        np.testing.assert_allclose(signal.anomalies(other)["scores"], clean, atol=0.02)
    holed = np.where(np.random.default_rng(4).random(N) < 0.03, np.nan, x)
    for other in (np.round(100 * x).astype(np.int16), holed):
        assert [abs(peak - AT - 50) < 70 for peak in peaks(other)] == [True]
    x[2000] = -9876
    assert [round(peak, -3) for peak in peaks(x)] == [2000, AT]


def test_missing_data_is_not_an_anomaly_and_a_stuck_sensor_comes_last():
    x = faulty()
    x[1000:1400], x[3000:3500] = np.nan, x[3000]
    result = signal.anomalies(x)
    fault, stuck = result["anomalies"]
    assert fault["start"] < AT + 50 < fault["end"]
    assert (stuck["kind"], stuck["start"], stuck["end"]) == ("flat", 3000, 3499)
    assert [(gap["start"], gap["end"]) for gap in result["missing"]] == [(1000, 1399)]
    assert np.isnan(result["scores"][1000:1400]).all()
    assert (result["scores"][3000:3500] >= result["threshold"]).all()


@pytest.mark.parametrize("size", [100, 300])
def test_a_short_file_shows_its_spike_and_is_otherwise_clean(size):
    x = np.sin(np.arange(size) / 2) + np.random.default_rng(0).normal(0, 0.05, size)
    assert peaks(x) == []
    x[size // 2] += 3
    assert [abs(peak - size // 2) < 8 for peak in peaks(x)] == [True]


def test_a_channel_that_was_constant_and_then_moves():
    x = np.zeros(3000)
    x[2500:2510] = 1
    assert [abs(peak - 2505) < 40 for peak in peaks(x, train=1000)] == [True]


def test_a_longer_file_does_not_shift_scores_and_a_model_gives_the_same(tmp_path):
    x = np.append(faulty(), wave(30_000)[N:])
    short, long = (signal.anomalies(part, train=3000)["scores"] for part in (x[:10_000], x))
    np.testing.assert_allclose(short[:8500], long[:8500], rtol=1e-4)
    signal.fit(x[:3000], out=tmp_path / "run")
    stored = signal.anomalies(x, model=tmp_path / "run")["scores"]
    np.testing.assert_allclose(stored[3000:], long[3000:], rtol=1e-4)


def test_the_command_names_rows_times_and_channels(readings, tmp_path, cli):
    files = "--plot", tmp_path / "a.png", "--scores", tmp_path / "a.csv"
    result = cli(
        "signal",
        "anomalies",
        readings,
        "--train",
        "2026-05-08",
        "--labels",
        "anomaly",
        *files,
        "--json",
    )
    assert result.err.count("\n") == 1 and "pressure, vibration, temperature" in result.err
    for one in result.json["anomalies"]:
        start, stop = pump.FAULTS[one["channel"]]
        assert start <= one["peak"] < stop
        assert one["peak_time"] == str(pump.frame()["time"][one["peak"]])
    counts = {"labelled": 2, "hits": 2, "misses": 0, "false_alarms": 0}
    assert result.json["labels"].items() >= counts.items()
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert pl.read_csv(tmp_path / "a.csv")["score"].arg_max() == result.json["anomalies"][0]["peak"]
    two = "--column", "pressure", "vibration"
    five = cli("signal", "anomalies", readings, *two, "--top", 5, "--json").json["anomalies"]
    assert [one["significant"] for one in five] == [True, True, False, False, False]


def test_a_model_from_several_files_matches_columns_by_name(readings, tmp_path, cli, refused):
    for seed in (1, 2):
        pump.frame(seed, faults=False).head(4000).write_parquet(tmp_path / f"{seed}.parquet")
    fit = "signal", "fit", *tmp_path.glob("*.parquet"), "--out", tmp_path / "run"
    scores = cli(*fit, "--json").json
    assert scores["rel"] < 0.8 and scores["verdict"] == "learned"
    assert "--force" in refused(*fit)
    frame = pump.frame().select("temperature", "vibration", "time", Pressure="pressure")
    found = signal.anomalies(frame, model=tmp_path / "run")["anomalies"]
    assert sorted(one["channel"] for one in found) == ["pressure", "vibration"]
    with pytest.raises(InputError, match="no column 'vibration'"):
        signal.anomalies(frame.drop("vibration"), model=tmp_path / "run")
    with pytest.raises(InputError, match="every 120 s"):
        signal.anomalies(frame.gather_every(2), model=tmp_path / "run")


def test_bad_requests_are_refused_and_write_nothing(readings, tmp_path, refused):
    mine = shutil.copy(readings, tmp_path)
    command = "signal", "anomalies", mine
    assert "too short" in refused(*command, "--train", 10)
    assert "nothing to look at" in refused(*command, "--train", 12_000)
    assert "a date like" in refused(*command, "--train", "01/02/2026")
    assert "no column 'flow'" in refused(*command, "--column", "flow")
    assert "in use" in refused(*command, "--scores", mine)
    assert ".png" in refused(*command, "--plot", tmp_path / "a.doc")
    assert "exists" in refused("signal", "example", mine)
    assert [path.name for path in tmp_path.iterdir()] == ["pump.csv"]


def test_codes_and_meters_take_files(readings, tmp_path, cli):
    result = cli(
        "signal", "encode", readings, "--out", tmp_path / "c.npy", "--dim", 6, "--json"
    ).json
    assert (
        np.load(tmp_path / "c.npy").shape == (result["windows"], result["code_size"]) == (187, 96)
    )
    data = "--data", readings, "--column", "pressure", "--dim", 6, "--json"
    assert cli("meter", "encoder", *data).json["rows"][0]["verdict"] == "filter"
    assert cli("meter", "predictor", "--hop", 20, *data).json["verdict"] == "learned"
    assert cli("meter", "world", "--steps", 100, *data).json["test_over_power"] < 0.2
    assert cli("meter", "compression", "--recipe", "classic", "--epochs", 30, *data).json["ok"]
    noise = np.random.default_rng(0).normal(size=20_000)
    np.save(tmp_path / "noise.npy", noise)
    scores = cli("meter", "predictor", "--data", tmp_path / "noise.npy", "--dim", 6, "--json").json
    assert scores["test_mse"] > 0.45 * scores["identity"]  # no better than the mean code


@given(st.integers(1, 70), st.integers(1, 20), st.integers(1, 9), st.integers(0, 99))
def test_nearest_against_scipy(n, m, size, seed):
    rng = np.random.default_rng(seed)
    queries, bank = (
        rng.normal(size=(n, size)).astype("f"),
        rng.normal(size=(m + 1, size)).astype("f"),
    )
    low, high = np.sort(rng.integers(m + 1, size=(2, n)), axis=0)
    skipped = (low[:, None] <= np.arange(m + 1)) & (np.arange(m + 1) < high[:, None])
    expected = np.where(skipped, np.inf, cdist(queries, bank)).min(axis=1) / size**0.5
    np.testing.assert_allclose(kernels.nearest(queries, bank, (low, high)), expected, rtol=1e-4)


@given(
    st.lists(st.sampled_from([0, 0.25, 0.5, 2, 3, 9, np.nan]), min_size=1, max_size=30),
    st.integers(1, 30),
)
def test_top_gives_as_many_separate_stretches_as_asked(scores, top):
    scores = np.array(scores, np.float32)
    found = sorted(stretches.above(scores, 1.0, top))
    assert all(
        start <= peak < stop and scores[peak] == scores[start:stop].max()
        for start, stop, peak in found
    )
    assert all(a[1] <= b[0] for a, b in pairwise(found))
    assert len(found) >= top or sum(b - a for a, b, _ in found) == (~np.isnan(scores)).sum()


def test_a_model_in_a_released_format_scores_as_it_did():
    folder, t = Path(__file__).parent / "released" / "format-1" / "signal", np.arange(400)
    x = np.sin(t / 3) + 0.1 * np.sin(t**2) + 2 * (t == 300)
    scores = signal.anomalies(x, model=folder)["scores"]
    np.testing.assert_allclose(scores[::20], runs.read_record(folder)["expected"], atol=1e-3)

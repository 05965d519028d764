"""The checks on rows: what is found, where it starts, and which channel is blamed."""

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter
from sklearn.metrics import f1_score, precision_score, recall_score

from jepalab import InputError, signal

N, AT = 4000, 3000


def plant(seed=0, n=N):
    """Three channels that follow one load, and one of plain noise."""
    rng = np.random.default_rng(seed)
    load = lfilter([1], [1, -0.9], rng.normal(size=n))
    x = np.column_stack([load, 2 * load, -load, rng.normal(size=n)]) + rng.normal(0, 0.2, (n, 4))
    return dict(zip(("flow", "heat", "level", "hum"), 50 + x.T, strict=True))


def found(columns, /, **options):
    return signal.anomalies(pl.DataFrame(columns), **options)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return signal.fit(pl.DataFrame(plant(1)), out=tmp_path_factory.mktemp("plant"))["run"]


@pytest.mark.parametrize("normal", ["rest", "train", "model"])
@pytest.mark.parametrize(
    ("channel", "check", "change"),
    [
        ("heat", "range", lambda x, _: x + 50),
        ("hum", "range", lambda x, _: x + 2),
        ("heat", "relation", lambda _, earlier: earlier),
        ("hum", None, lambda x, _: 50 + 3 * (x - 50)),
    ],
)
def test_a_fault_is_one_finding_with_its_rows_and_channel(channel, check, change, normal, model):
    columns, part = plant(), slice(AT, AT + 200)
    columns[channel][part] = change(columns[channel][part], columns[channel][1000:1200])
    options = {"rest": {}, "train": {"train": 2000}, "model": {"model": model}}[normal]
    (one,) = found(columns, **options)["anomalies"]
    assert one["channel"] == channel and check in (one["check"], None)
    assert abs(one["start"] - AT) < 20 and abs(one["end"] - AT - 200) < 40
    assert one["channel_scores"][channel] > 1 and one["channel_scores"].keys() == columns.keys()


def test_an_all_clear_lists_nothing_and_sensitivity_finds_more(model):
    result = found(plant(), model=model)
    assert result["anomalies"] == [] and len(result["near_misses"]) == 3
    assert not any(one["significant"] for one in result["near_misses"])
    counts = [len(found(plant(), model=model, sensitivity=x)["anomalies"]) for x in (0.5, 2.5)]
    assert counts[0] == 0 < counts[1]
    with pytest.raises(InputError, match="sensitivity"):
        found(plant(), sensitivity=0)


def test_another_operating_point_is_called_that(model):
    columns = plant()
    result = found(columns | {"heat": columns["heat"] + 40}, model=model)
    assert result["other_operating_point"] and "operating point" in result["verdict"]
    assert "in heat" in result["verdict"]


def test_one_fault_five_times_is_five_findings():
    x = np.sin(np.arange(8000) / 16) + np.random.default_rng(0).normal(0, 0.05, 8000)
    for start in (starts := [530, 1435, 2340, 3244, 4149]):
        x[start : start + 30] = 0.1 * x[start : start + 30]
    ours = sorted(one["start"] for one in signal.anomalies(x)["anomalies"])
    np.testing.assert_allclose(ours, starts, atol=8)


def traffic(seed):
    """Four weeks of quarter hours, with noise that grows with the load."""
    t, rng = np.arange(4 * 7 * 96), np.random.default_rng(seed)
    load = 1000 - 820 * np.cos(2 * np.pi * t / 96)
    times = np.datetime64("2026-03-02", "ms") + 900_000 * t
    return {
        "time": times,
        "requests": load * rng.normal(1, 0.1, len(t)),
        "wait": rng.normal(50, 3, len(t)),
    }


def test_nightly_faults_stay_apart_and_hide_no_outage_at_a_quiet_hour(tmp_path):
    signal.fit(pl.DataFrame(traffic(0)), out=tmp_path)
    columns, starts = traffic(1), [96 * day + 40 for day in range(5, 15)]
    for start in starts:
        columns["wait"][start : start + 4] += 100
    columns["requests"][958:964] = 0
    expected = sorted([(start, "wait") for start in starts] + [(958, "requests")])
    assert (
        sorted((x["start"], x["channel"]) for x in found(columns, model=tmp_path)["anomalies"])
        == expected
    )
    alarms = signal.Monitor(tmp_path).update(pl.DataFrame(columns))["alarms"]
    assert [(one["row"], one["channel"]) for one in alarms] == expected


def test_a_flag_that_switches_at_odd_times_is_no_fault():
    rng = np.random.default_rng(2)
    flag = (np.arange(80) % 2).repeat(rng.integers(60, 240, 80))
    assert (
        found({"running": flag, "flow": 5 * flag + rng.normal(0, 0.2, len(flag))})["anomalies"]
        == []
    )


def test_a_plot_says_when_it_has_shifted_normal(tmp_path):
    x = np.sin(np.arange(N) / 8) + np.arange(N) / 300 + np.random.default_rng(0).normal(0, 0.05, N)
    x[AT] += 2
    signal.anomalies(x, train=2000, plot=tmp_path / "a.svg")
    assert "shifted by +" in (tmp_path / "a.svg").read_text()


def test_a_weekday_that_looks_like_a_sunday_is_found_by_its_date():
    days = np.datetime64("2024-01-01") + np.arange(365)
    orders = np.resize([1100, 1150, 1120, 1130, 1200, 700, 500], 365)
    orders = orders + np.random.default_rng(0).normal(0, 20, 365)
    orders[247] = 510
    result = found({"date": days, "orders": orders})
    assert [(x["start"], x["end"], x["check"]) for x in result["anomalies"]] == [
        (247, 247, "calendar")
    ]
    assert "2024-09-04" in result["verdict"]


def test_row_scores_against_labels_are_scikit_learns(tmp_path):
    columns, truth = plant(), np.zeros(N, int)
    columns["heat"][AT + 10 : AT + 300] += 50
    truth[AT : AT + 200] = truth[2200:2210] = 1
    result = found(columns | {"bad": truth}, train=2000, labels="bad", plot=tmp_path / "a.svg")
    flags, ours = np.zeros(N, int), result["labels"]
    for one in result["anomalies"]:
        flags[one["start"] : one["end"] + 1] = 1
    for key, oracle in {
        "f1": f1_score,
        "precision": precision_score,
        "recall": recall_score,
    }.items():
        assert ours[key] == pytest.approx(oracle(truth[2000:], flags[2000:]))
    assert (ours["hits"], ours["misses"], ours["delay"]) == (1, 1, 10)
    assert ours["baseline"]["recall"] > 0.9 and ours["baseline"]["false_alarms"] > 5
    assert "labelled as a fault" in (tmp_path / "a.svg").read_text()
    columns["heat"][2000:] += 50
    assert found(columns | {"bad": truth}, train=2000, labels="bad")["labels"]["false_alarms"] == 1


def test_a_model_takes_a_column_for_another_only_when_told(tmp_path, model):
    columns = plant()
    signal.fit(pl.DataFrame({"heat": columns["heat"]}), out=tmp_path)
    with pytest.raises(InputError, match="has flow where heat is expected"):
        found({"flow": columns["heat"]}, model=tmp_path)
    assert found({"flow": columns["heat"]}, model=tmp_path, columns=["flow"])["anomalies"] == []
    with pytest.raises(InputError, match="has heat where flow is expected"):
        found(columns | {"x": columns["flow"]}, model=model, columns=["heat", "x", "level", "hum"])
    assert "taken in order" in signal.anomalies(columns["heat"], model=tmp_path)["input"]
    assert found(columns, model=model, columns=["hum", "flow"])["anomalies"] == []


def test_codes_with_a_model_do_not_depend_on_the_rest_of_the_file(model):
    frame = pl.DataFrame(
        plant() | {"time": np.datetime64("2026-01-01", "ms") + 1000 * np.arange(N)}
    )
    whole, part = (signal.encode(x, model=model) for x in (frame, frame[:600]))
    assert np.array_equal(whole["codes"][:2], part["codes"])
    second = {"start": 256, "end": 511, "start_time": "2026-01-01 00:04:16"}
    assert part["window_rows"][1].items() >= second.items()

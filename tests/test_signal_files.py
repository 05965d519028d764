"""Files as people save them give the clean file's numbers."""

import os
import re
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import soundfile
from hypothesis import given, strategies as st

from jepalab import InputError
from jepalab.tables import cells
from jepalab.tables.series import load

N = 400
TIMES = pd.date_range("2024-01-05", periods=N, freq="h")
VALUES = np.round(1000 * np.random.default_rng(0).normal(1, 1, (N, 2)), 2)
FRAME = pd.DataFrame({"time": TIMES, "flow": VALUES[:, 0], "heat": VALUES[:, 1]})
CLEAN = FRAME.to_csv(index=False)
LINES = CLEAN.splitlines(keepends=True)


def read(tmp_path, text, **options):
    (tmp_path / "a [1].csv").write_bytes(text.encode())
    return load(tmp_path / "a [1].csv", **options)


def values(series):
    return np.column_stack([one.values for one in series.channels])


def dated(spelling):
    return FRAME.to_csv(index=False, date_format=spelling)


SPELLINGS = {
    "clean": CLEAN,
    "semicolons": FRAME.to_csv(index=False, sep=";", decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "quoted commas": FRAME.to_csv(index=False, decimal=","),
    "grouped": FRAME.to_csv(index=False, float_format="{:,.2f}".format),
    "grouped by dots": FRAME.to_csv(index=False, sep=";", float_format="{:,.2f}".format).translate(
        {44: 46, 46: 44}
    ),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "title": 'Pump 7, "north" hall\nexported,2024-02-01\n\n' + CLEAN,
    "padded title": "Pump 7,,\n,,\n" + CLEAN,
    "units": LINES[0] + ",l/min,°C\n" + "".join(LINES[1:]),
    "no units": LINES[0] + ",-,-\n" + "".join(LINES[1:]),
    "no header": "".join(LINES[1:]),
    "index": FRAME.to_csv(),
    "index of a filtered frame": FRAME.set_axis(np.arange(N) ** 2).to_csv(),
    "labels and text": FRAME.assign(Is_Anomaly=np.arange(N) % 9 == 0, site="a, b").to_csv(),
    "empty rows": "".join(LINES[:50]) + "\n,,\n" + "".join(LINES[50:]) + ",,\n\n",
    "total": CLEAN + "Total,99999,99999\n",
    "header again": "".join(LINES[:99] + LINES[:1] + LINES[99:]),
    "spaces": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "newest first": FRAME[::-1].to_csv(index=False),
    "shuffled": FRAME.sample(frac=1, random_state=0).to_csv(index=False),
    "repeated rows": "".join(LINES[:99] + LINES[90:]),
    "date and time apart": "date," + re.sub(r"(?<=\d) (?=\d)", ",", CLEAN),
    "day first": dated("%d/%m/%Y %H:%M"),
    "month first": dated("%m/%d/%y %I:%M %p"),
    "dots": dated("%d.%m.%Y %H:%M:%S"),
    "names": dated("%a, %d %b %Y %H:%M"),
    "midnight left out": CLEAN.replace(" 00:00:00", ""),
    "zone": dated("%Y-%m-%dT%H:%M:%S.000Z"),
    "epoch": FRAME.assign(time=TIMES.as_unit("ms").asi8).to_csv(index=False),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings(name, tmp_path):
    series = read(tmp_path, SPELLINGS[name])
    np.testing.assert_array_equal(values(series), VALUES)
    np.testing.assert_array_equal(series.timeline.times, TIMES)
    assert "filled in nothing" in series.summary


@pytest.mark.parametrize("header", ["", "flow\n", "# my flow\n", "Log\n\nflow\n"])
@pytest.mark.parametrize("decimal", ".,")
def test_one_column(header, decimal, tmp_path):
    text = header + "".join(f"{x:.2f}\n".replace(".", decimal) for x in VALUES[:, 0])
    np.testing.assert_array_equal(values(read(tmp_path, text)), VALUES[:, :1])


@pytest.mark.parametrize("negative", ["({:.2f})", "{:.2f}-", "(${:,.2f})"])
def test_negatives_as_accountants_write_them(negative, tmp_path):
    signed = VALUES[:, 0] * np.resize([1, 1, -1], N)
    lines = (f'"{negative.format(-x) if x < 0 else x}",1\n' for x in signed)
    np.testing.assert_array_equal(values(read(tmp_path, "a,b\n" + "".join(lines)))[:, 0], signed)


def test_a_spreadsheets_day_numbers_are_dates(tmp_path):
    lines = (f"{45_292 + n / 24:.10f},{x}\n" for n, x in enumerate(VALUES[:, 0]))
    series = read(tmp_path, "Date,flow\n" + "".join(lines))
    assert series.timeline.time(25) == "2024-01-02 01:00:00" and len(series.channels) == 1


def test_columns_may_be_a_frames_own_index():
    np.testing.assert_array_equal(values(load(FRAME, FRAME.columns[1:])), VALUES)


def test_arrays_frames_and_binary_files(tmp_path):
    np.save(tmp_path / "a.npy", VALUES.T)
    np.savetxt(tmp_path / "a.txt", VALUES, "%12.2f", header="flow heat")
    pl.DataFrame(FRAME.to_dict("list")).write_parquet(tmp_path / "a.parquet")
    pd.DataFrame(VALUES).to_csv(tmp_path / "b.csv")
    pd.DataFrame(VALUES).to_csv(tmp_path / "c.csv", index=False)
    frames = (
        FRAME,
        FRAME.set_index("time"),
        FRAME.astype(str),
        pl.DataFrame(VALUES),
        VALUES.tolist(),
    )
    for source in (*tmp_path.iterdir(), *frames):
        np.testing.assert_array_equal(values(load(source)), VALUES, str(source))


@pytest.mark.parametrize(
    ("suffix", "kind"), [("wav", "PCM_16"), ("WAV", "FLOAT"), ("flac", "PCM_24")]
)
def test_recordings(suffix, kind, tmp_path):
    soundfile.write(path := tmp_path / f"a.{suffix}", VALUES / 8000, 100, kind)
    series = load(path)
    np.testing.assert_allclose(values(series), VALUES / 8000, atol=1e-4)
    assert series.timeline.stretch(50, 101) == {
        "start": 50,
        "end": 100,
        "start_time": 0.5,
        "end_time": 1.0,
    }


def test_a_gap_is_filled_marked_and_keeps_the_files_row_numbers(tmp_path):
    series = read(tmp_path, "".join(LINES[:101] + LINES[131:]))
    assert np.flatnonzero(series.channels[0].filled).tolist() == list(range(100, 130))
    assert (
        series.timeline.stretch(200, 201)["start"] == 170
        and "30 rows in time gaps" in series.summary
    )
    assert series.describe()["missing"][0]["start_time"] == str(TIMES[100])
    assert series.normal_samples(170, 0) == series.normal_samples(str(TIMES[200]), 0) == 200


def test_empty_cells_keep_their_rows(tmp_path):
    holes = np.random.default_rng(1).random(N) < 0.05
    holed = FRAME.assign(flow=FRAME.flow.mask(holes))
    lone = holed[["flow"]].to_csv(index=False)
    for text in (
        holed.to_csv(index=False, na_rep="ERR"),
        holed.to_csv(),
        lone,
        lone.replace('""', ""),
    ):
        flow = read(tmp_path, text).channels[0]
        np.testing.assert_array_equal(flow.filled, holes)
        np.testing.assert_array_equal(flow.values[~holes], VALUES[~holes, 0])


@pytest.mark.parametrize("fault", ["jitter", "repeats", "back", "spring", "coarse"])
def test_a_faulty_clock_moves_no_sample(fault):
    rng, minutes = np.random.default_rng(2), 5.0 * np.arange(N)
    minutes += {
        "jitter": rng.uniform(-2, 2, N),
        "repeats": -5.0 * (np.arange(N) % 37 == 5),
        "back": -60.0 * (np.arange(N) > 200),
        "spring": 60.0 * (minutes >= 14 * 60),
        "coarse": -(minutes % 20),
    }[fault]
    series = load(
        FRAME.assign(time=pd.Timestamp("2024-03-30 12:00") + pd.to_timedelta(minutes, "m"))
    )
    np.testing.assert_array_equal(values(series), VALUES)


def test_monthly_data_goes_on_by_months():
    for first, following in (("MS", "2033-05-01"), ("ME", "2033-05-31")):
        series = load(FRAME.assign(time=pd.date_range("2000-01-01", periods=N, freq=first)))
        assert (len(series), series.timeline.ahead(1)[1]) == (N, [f"{following} 00:00:00"])


def test_labels_are_inputs_only_when_asked_for():
    frame = FRAME.assign(anomaly=np.arange(N) // 50 % 2, valve=np.arange(N) // 7 % 2)
    assert [one.name for one in load(frame).channels] == ["flow", "heat", "valve"]
    assert [one.name for one in load(frame, ["ANOMALY"]).channels] == ["anomaly"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        pytest.param("1.5," * 40_000, "a line of its own", id="one long line"),
        ("".join(LINES[:20]), "too short: 19 rows"),
        ("name\n" + "pump\n" * 99, "no column holds numbers"),
        ("flow\n" + "1.5\n" * 99, "flow is constant"),
        ("1,5\n2,7\n" * 99, "decimal comma or two numbers"),
        ("a,b\n" + '"1,234",1\n"2,345",2\n' * 99, "thousands separator"),
        (FRAME.melt("time").sort_values(["time", "variable"]).to_csv(), "several series"),
        (CLEAN + "2024-02-01,1,2,3\n", "line 402 has more"),
        (
            "t,x\n"
            + "".join(f"01/02/2024 10:{i // 60:02}:{i % 60:02},{i % 7}\n" for i in range(99)),
            "`dates=dmy`",
        ),
        (CLEAN.encode("utf-16-le").decode(), "not text"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_unusable_files_get_their_cause(text, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize("suffix", ["npy", "parquet", "wav"])
def test_damaged_binary_files_are_named(suffix, tmp_path):
    (path := tmp_path / f"a.{suffix}").write_text(CLEAN)
    with pytest.raises(InputError, match="not a readable"):
        load(path)


@given(st.floats(-1e12, 1e12), st.sampled_from(["{!r}", "{:.3e}", "{:,.2f}"]), st.booleans())
def test_any_number_reads_back(number, spelling, comma):
    cell = spelling.format(number)
    expected = float(cell.replace(",", ""))
    cell = cell.translate({44: 46, 46: 44}) if comma else cell
    assert cells.is_number(cell) and cells.numbers(pl.Series([cell]), comma)[0] == expected


@pytest.mark.parametrize("at", [300_000, 800_000, 899_990])
def test_a_bad_line_deep_in_a_long_file_is_not_its_end(at, tmp_path):
    lines = [f"{n % 97}.5,{n % 13}.25\n" for n in range(900_000)]
    lines[at] = "1.5,2.5,3.5\n"
    with pytest.raises(InputError, match=f"line {at + 2} has more"):
        read(tmp_path, "flow,heat\n" + "".join(lines))


@pytest.mark.parametrize("form", ["floats", "integers", "list", "records"])
def test_masked_values_are_missing(form):
    whole = VALUES.round()
    raw = np.ma.masked_equal(np.where(np.arange(N)[:, None] == 7, -9999, whole), -9999)
    data = {
        "floats": raw,
        "integers": raw.astype(int),
        "list": list(raw.T),
        "records": raw.view([("flow", float), ("heat", float)])[:, 0],
    }[form]
    series = load(data)
    assert np.flatnonzero(series.channels[0].filled).tolist() == [7]
    assert values(series)[7] == pytest.approx((whole[6] + whole[8]) / 2)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".npy", ".wav"])
def test_a_file_name_in_latin_1(suffix, tmp_path):
    path = tmp_path / os.fsdecode(b"m\xe4rz" + suffix.encode())
    with path.open("wb") as file:
        {
            ".csv": lambda: file.write(CLEAN.encode()),
            ".parquet": lambda: pl.DataFrame(VALUES).write_parquet(file),
            ".npy": lambda: np.save(file, VALUES),
            ".wav": lambda: soundfile.write(file, VALUES, 8000, "FLOAT", format="WAV"),
        }[suffix]()
    np.testing.assert_allclose(values(load(path)), VALUES, rtol=1e-6)

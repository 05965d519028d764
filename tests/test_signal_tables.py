"""Several series in a table, calendars, units, stand-ins and other formats."""

import gzip
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jepalab
from jepalab import InputError, signal
from jepalab.tables import stacks
from jepalab.tables.series import load, of_table

N = 70
DAYS = pd.date_range("2024-01-13", periods=N)
Y = np.round(np.random.default_rng(0).normal([[100], [500], [20]], 3, (3, N)), 1)
LONG = pd.DataFrame({"g": np.repeat(list("abc"), N), "date": np.tile(DAYS, 3), "y": Y.ravel()})
TURNS = LONG.sort_values(["date", "g"])
NUMBER = {"a": 7, "b": 8, "c": 9}


def saved(tmp_path, frame):
    frame.to_csv(path := tmp_path / "a.csv", index=False)
    return path


def parts(source, by=None, time=None):
    found = [of_table(part) for part in stacks.read(source, None, by, time)]
    return {one.source.get("series"): one.channels[0].values.tolist() for one in found}


STACKS = {
    "stacked": LONG,
    "taking turns": TURNS,
    "shuffled": LONG.sample(frac=1, random_state=0),
    "by number": LONG.replace(NUMBER),
    "by number, in turns": TURNS.replace(NUMBER),
    "with a name and a number": TURNS.assign(
        code=TURNS.g.map(NUMBER), weekday=TURNS.date.dt.day_name()
    ),
    "by two columns": LONG.assign(g=LONG.g.replace("b", "a"), h=LONG.g.replace("c", "a")),
    "counted time": LONG.assign(date=np.tile(np.arange(N), 3)).rename(columns={"date": "ds"}),
    "no time": LONG.drop(columns="date").rename(columns={"g": "sensor"}),
    "read in turn": TURNS.assign(date=TURNS.date + pd.to_timedelta(np.arange(3 * N) % 3, "s")),
    "one after another": LONG.assign(date=pd.date_range("2020", periods=3 * N)).rename(
        columns={"g": "unique_id"}
    ),
    "hardly overlapping": LONG.assign(
        date=LONG.date + pd.to_timedelta(np.arange(3 * N) // N * 60, "D")
    ),
    "with totals": pd.concat([LONG, pd.DataFrame({"g": ["a", "Total"], "y": [7e3, 4e4]})]),
    "repeated rows": pd.concat([LONG, LONG[-20:]]),
}


@pytest.mark.parametrize("name", STACKS)
def test_each_series_is_found(name, tmp_path):
    assert sorted(parts(saved(tmp_path, STACKS[name])).values()) == sorted(Y.tolist())


def test_names_stay_as_spelled_and_frames_serve_too(tmp_path):
    path = saved(tmp_path, LONG.replace({"a": "007", "b": "7", "c": "08"}))
    assert list(parts(path, by="G")) == ["007", "7", "08"]
    for frame in (LONG.set_index(["g", "date"]), LONG.astype({"g": "category"})):
        assert parts(frame) == dict(zip("abc", Y.tolist(), strict=True))
    assert list(parts(pl.DataFrame(LONG.to_dict("list")).cast({"g": pl.Categorical}))) == list(
        "abc"
    )


def test_words_that_name_no_series_split_nothing():
    one = LONG[:N].assign(weekday=DAYS.day_name(), batch_id=np.arange(N) // 10, g=["x", "y"] * 35)
    assert list(parts(one)) == list(parts(pd.concat([one, one]))) == [None]


def test_doubt_is_refused_with_the_remedy(tmp_path, cli):
    for frame in (LONG, TURNS):
        path = saved(tmp_path, frame.drop(columns="g"))
        answer = cli("signal", "forecast", path, "--horizon", 2)
        assert answer.status == 2 and "--by" in answer.err and "--time" in answer.err
        assert parts(path, by="") == {None: frame.y.tolist()}
    with pytest.raises(InputError, match="add `by=h`"):
        parts(STACKS["by two columns"], by="g")
    with pytest.raises(InputError, match="dates across the columns"):
        signal.forecast(pd.DataFrame(np.resize(Y, (9, N)), columns=DAYS.astype(str)), 1)
    with pytest.raises(InputError, match="either g or h"):
        parts(TURNS.assign(h=[x for day in range(N) for x in np.roll(list("xyz"), day)]))


def test_time_names_the_column():
    frame = LONG[:N].assign(shipped=DAYS + pd.Timedelta(days=400), week=np.arange(N) * 2.0)
    assert signal.forecast(frame, 1, time="Shipped")["times"] == ["2025-04-27 00:00:00"]
    assert signal.forecast(frame, 1, time="week")["times"] == [2.0 * N]
    query = LONG[:N].assign(_time=DAYS, date=DAYS[0])
    assert "time from _time" in load(query).summary


def test_every_job_takes_several_series(tmp_path, cli):
    frame = TURNS.reset_index(drop=True)
    frame.loc[151, "y"] = 900
    frame.loc[frame.g == "c", "y"] = 0
    path = saved(tmp_path, pd.concat([frame, frame[:3].assign(g="new", date=DAYS[:3])]))
    found = signal.anomalies(path, scores=tmp_path / "s.csv", out=tmp_path / "run")
    assert [x["peak"] for x in found["results"][1]["anomalies"]] == [151]
    worst = np.nanargmax(found["scores"])
    assert worst in (148, 151, 154) and worst == pl.read_csv(tmp_path / "s.csv")["score"].arg_max()
    assert signal.to_frame(found).select("series", "peak").rows() == [("b", 151)]
    jepalab.report(tmp_path / "run", out=tmp_path / "a.html")
    assert "holds 4 series" in (tmp_path / "a.html").read_text()
    answer = cli("signal", "forecast", path, path, "--horizon", 2, "--json")
    assert answer.status == 2 and "series new is too short" in answer.err
    assert [one["series"] for one in answer.json["results"]] == [*"abc", "new"] * 2
    assert answer.json["results"][2]["forecast"]["y"] == [0, 0]
    assert signal.fit(LONG, out=tmp_path / "model")["samples"] == 3 * N


WEEKDAYS = pd.bdate_range("2022-01-03", "2024-12-31")
CALENDARS = {
    "weekdays": pd.bdate_range("2024-01-01", periods=60),
    "a few weekdays": pd.bdate_range("2024-01-01", periods=18),
    "sunday to thursday": pd.bdate_range("2024-01-01", periods=60, freq="C", weekmask="1111001"),
    "three days a week": pd.bdate_range("2024-01-01", periods=60, freq="C", weekmask="1010100"),
    "office hours": pd.date_range("2024-01-01 09:00", periods=200, freq="bh"),
    "holidays": WEEKDAYS[WEEKDAYS.strftime("%m-%d") != "12-26"],
    "christmas on a closed day": pd.DatetimeIndex(
        x
        for x in pd.bdate_range("2022-01-03", "2025-01-04", freq="C", weekmask="1111110")
        if f"{x:%m-%d}" not in ("12-25", "12-26", "01-01")
    ),
    "last weekday of the month": pd.date_range("2020-01-01", periods=60, freq="BME"),
    "first weekday of the quarter": pd.date_range("2010-01-01", periods=60, freq="BQS"),
    "ends of years": pd.date_range("1990-01-01", periods=30, freq="YE"),
    "every four weeks": pd.date_range("2020-01-01", periods=30, freq="28D"),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_times_follow_the_calendar(name):
    times = CALENDARS[name]
    series = of_table(
        stacks.read(pd.Series(np.sin(np.arange(len(times) - 10)), times[:-10]), None, None, None)[
            0
        ],
        fewest=8,
    )
    assert pd.to_datetime(series.timeline.ahead(10)[1]).tolist() == times[-10:].tolist()


def test_missing_days_shift_no_weekday():
    days = CALENDARS["holidays"]
    calls = pd.Series(np.array([140, 110, 100, 95, 70.0])[days.day_of_week], days, name="calls")
    known = calls[:-10].drop(days[[-13, -22, 300]])
    result = signal.forecast(known + np.random.default_rng(0).normal(size=len(known)), 10)
    np.testing.assert_allclose(result["forecast"]["calls"], calls[-10:], atol=2)


def test_a_long_pause_shifts_no_hour():
    hours = pd.date_range("2024-01-01", periods=2000, freq="h").delete(slice(200, 1903))
    result = signal.forecast(pd.Series(hours.hour + np.resize(Y[2], len(hours)) / 10, hours), 8)
    np.testing.assert_allclose(result["forecast"]["0"], np.arange(8, 16) + 2, atol=1)


def test_a_day_without_sales_is_zero():
    sold = pd.Series(np.random.default_rng(0).poisson(0.3, 400), pd.date_range("2024", periods=400))
    result = signal.forecast(sold[sold > 0], 3)
    assert result["forecast"]["0"] == pytest.approx([0.3] * 3, abs=0.1)
    assert result["times"][0] == str(sold[sold > 0].index[-1] + pd.Timedelta(days=1))


GERMAN = "Januar Feb März Apr Mai Juni Juli Aug Sept Okt Nov Dez".split()
MONTHS = pd.period_range("2019-01", periods=N + 2, freq="M")
SPLIT_DATES = {
    "numbers": ({"Year": MONTHS.year, "Month": MONTHS.month}, "2025-01-01"),
    "names": ({"month": MONTHS.strftime("%B"), "year": MONTHS.year}, "2025-01-01"),
    "digits": ({"month": MONTHS.strftime("%Y%m")}, "2025-01-01"),
    "with a slash": ({"m": MONTHS.strftime("%m/%Y")}, "2025-01-01"),
    "with a dot": ({"Monat": MONTHS.strftime("%m.%Y")}, "2025-01-01"),
    "in German": ({"m": [f"{GERMAN[x.month - 1]} {x.year}" for x in MONTHS]}, "2025-01-01"),
    "periods": ({"when": MONTHS}, "2025-01-01"),
    "quarters": ({"q": pd.period_range("2007", periods=N + 2, freq="Q")}, "2025-01-01"),
    "year and quarter": (
        {"year": 2007 + np.arange(72) // 4, "qtr": [1, 2, 3, 4] * 18},
        "2025-01-01",
    ),
    "days": ({"year": DAYS.year, "month": DAYS.month, "day": DAYS.day}, "2024-03-23"),
    "weeks": (
        {"w": pd.date_range("2020-01-06", periods=N, freq="7D").strftime("%G-W%V")},
        "2021-05-10",
    ),
    "day numbers": ({"timestamp": 45_352 + np.arange(72) / 24}, "2024-03-04"),
}


@pytest.mark.parametrize("name", SPLIT_DATES)
def test_dates_in_parts_and_periods(name, tmp_path):
    columns, following = SPLIT_DATES[name]
    frame = pd.DataFrame(columns).pipe(lambda x: x.assign(y=np.resize(Y, len(x))))
    for source in (frame, saved(tmp_path, frame)):
        series = load(source)
        assert [one.name for one in series.channels] == ["y"]
        assert series.timeline.ahead(1)[1] == [f"{following} 00:00:00"]


@pytest.mark.parametrize("stand_in", [-999, -9999, -99.9, 9999, 65535, 9.96921e36])
def test_stand_ins_are_missing(stand_in):
    series = load(np.where(np.arange(N) % 30 == 5, stand_in, Y[2]))
    assert np.flatnonzero(series.channels[0].filled).tolist() == [5, 35, 65]
    assert "3 cells of 0 hold" in series.summary and "taken as missing" in series.summary


@pytest.mark.parametrize("ends", [(500, 999), (-999, 800), (90, 99)])
def test_a_value_among_its_like_is_no_stand_in(ends):
    assert not load(np.linspace(*ends, N) + 0.0).channels[0].filled.any()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (
            ["405 ms", "1.90 s", "410 ms", "0", "250 µs", "2 min"],
            [405, 1900, 410, 0, 0.25, 120_000],
        ),
        (["950", "2.10 K", "1.5 K", "3 Mil"], [950, 2100, 1500, 3e6]),
        (["293 K", "295.5 K"], [293, 295.5]),
        (["512 MiB", "1.5 GiB", "100 MiB"], [512, 1536, 100]),
        (["12,5 kW", "900 W", "3,25 kW"], [12.5, 0.9, 3.25]),
        (["1013hPa", "1009.5hPa"], [1013, 1009.5]),
    ],
)
def test_units_are_read_with_their_prefixes(cells, expected, tmp_path):
    frame = pd.DataFrame({"date": DAYS, "10m": np.resize(cells, N)})
    for source in (
        frame,
        saved(tmp_path, frame),
        saved(tmp_path, frame[["10m"]].set_axis(["x"], axis=1)),
    ):
        np.testing.assert_allclose(load(source).channels[0].values, np.resize(expected, N))


def test_a_model_keeps_its_unit_and_knows_stand_ins(tmp_path):
    def spelled(seconds):
        return pd.DataFrame(
            {"wait": [f"{x:.4f} s" if x >= 1 else f"{1000 * x:.1f} ms" for x in seconds]}
        )

    rng = np.random.default_rng(0)
    signal.fit(spelled(rng.normal(0.99, 0.05, 300)), out=tmp_path / "run")
    later = spelled(rng.normal(1.01, 0.04, 100))
    assert not signal.anomalies(later, model=tmp_path / "run")["anomalies"]
    monitor = signal.Monitor(tmp_path / "run")
    assert not monitor.update(later)["alarms"] and np.isnan(monitor.update([-999])["scores"][0])


def workbook(path, rows):
    """The least of an .xlsx file, with dates in the first column."""

    def cell(value, column):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        return f'<c s="{int(column == 0)}"><v>{value!r}</v></c>'

    def link(kind, target):
        kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
        one = f'<Relationship Id="1" Type="{kinds}/{kind}" Target="{target}"/>'
        return f"<Relationships>{one}</Relationships>"

    sheets = '<sheets><sheet name="A" r:id="1"/></sheets>'
    styles = '<cellXfs><xf numFmtId="0"/><xf numFmtId="14"/></cellXfs>'
    cells = "".join(
        f"<row>{''.join(map(cell, row, range(len(row)), strict=True))}</row>" for row in rows
    )
    with zipfile.ZipFile(path, "w") as book:
        for name, text in {
            "_rels/.rels": link("officeDocument", "xl/workbook.xml"),
            "xl/workbook.xml": f'<workbook xmlns:r="r">{sheets}</workbook>',
            "xl/_rels/workbook.xml.rels": link("worksheet", "worksheets/a.xml"),
            "xl/styles.xml": f"<styleSheet>{styles}</styleSheet>",
            "xl/worksheets/a.xml": f"<worksheet><sheetData>{cells}</sheetData></worksheet>",
        }.items():
            book.writestr(name, text)


def test_encodings_gzip_and_excel(tmp_path):
    name, tiny = "Wärme (°C) €", Y[0] * 1e-13
    text = pd.DataFrame({"date": DAYS, name: tiny}).to_csv(index=False)
    for encoding in ("cp1252", "utf-16", "utf-8-sig"):
        (tmp_path / f"{encoding}.csv").write_text(text, encoding)
        (tmp_path / f"{encoding}.csv.GZ").write_bytes(gzip.compress(text.encode(encoding)))
    rows = zip(range(45_304, 45_304 + N), tiny.tolist(), strict=True)
    workbook(tmp_path / "a.xlsx", [["Hall 7"], ["date", name], *rows])
    for path in tmp_path.iterdir():
        series = load(path)
        assert (
            series.channels[0].name == name and series.channels[0].values.tolist() == tiny.tolist()
        )
        np.testing.assert_array_equal(series.timeline.times, DAYS)
    for suffix in (".gz", ".xlsx"):
        (path := tmp_path / f"bad{suffix}").write_bytes(gzip.compress(text.encode())[:99])
        with pytest.raises(InputError, match="not a readable"):
            load(path)


def test_a_structured_array_is_read_like_a_frame():
    table = np.array(list(zip(LONG.g.map(NUMBER), LONG.y, strict=True)), [("g", int), ("y", float)])
    assert [one["series"] for one in signal.forecast(table, 2, by="g")["results"]] == list("789")


def test_dates_are_refused_as_labels():
    with pytest.raises(InputError, match="holds dates"):
        signal.anomalies(LONG[:N].drop(columns="g"), labels="date")


def test_columns_are_chosen_by_number_from_each_array_that_is_fitted(tmp_path):
    first, second = np.random.default_rng(0).normal(size=(2, 200, 3))
    assert signal.fit(first, second, columns=[0, 2], out=tmp_path / "run")["columns"] == ["0", "2"]

"""Watching rows as they arrive."""

import json
import pickle
import subprocess
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from conftest import COMMAND
from hypothesis import given, settings, strategies as st

from jepalab import InputError, signal
from jepalab.signal import pump
from jepalab.tables import stream

FRAME = pump.frame().drop("anomaly")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    healthy = pump.frame(faults=False)[:6000].drop("anomaly")
    return signal.fit(healthy, out=tmp_path_factory.mktemp("pump"))["run"]


def spoiled():
    """With a spike, a stuck sensor, holes and a gap in time."""
    frame, row = FRAME[6000:6900], pl.int_range(pl.len())
    frame = frame.with_columns(
        pressure=pl.when(row == 100).then(9).when(row % 97 != 5).then("pressure"),
        temperature=pl.when(row.is_between(500, 700)).then(frame[500, 3]).otherwise("temperature"),
    )
    return frame.filter(~row.is_between(300, 340))


def test_it_finds_the_pumps_faults_soon_and_nothing_else(run):
    alarms = signal.Monitor(run).update(FRAME)["alarms"]
    assert {one["channel"] for one in alarms} == pump.FAULTS.keys()
    for one in alarms:
        assert 0 <= one["row"] - pump.FAULTS[one["channel"]][0] < 70
        assert one["time"] == str(FRAME["time"][one["row"]])


@settings(max_examples=8)
@given(cuts=st.lists(st.integers(0, 859), max_size=30))
def test_blocks_of_any_size_give_the_same(run, cuts):
    frame, monitor = spoiled(), signal.Monitor(run)
    whole = signal.Monitor(run).update(frame)
    edges = [0, *sorted([*cuts, *range(95, 120)]), len(frame)]
    parts = [monitor.update(frame[a:b]) for a, b in pairwise(edges)]
    scores = np.concatenate([part["scores"] for part in parts])
    np.testing.assert_allclose(scores, whole["scores"], atol=1e-5)
    alarms = [(x["row"], x["channel"], x["check"]) for part in parts for x in part["alarms"]]
    assert alarms == [(x["row"], x["channel"], x["check"]) for x in whole["alarms"]]
    assert alarms[0] == (100, "pressure", "range") and alarms[-1][1] == "temperature"
    assert not (scores[295:450] > 1).any()  # a gap in time is no jump


def test_rows_come_in_any_form(run):
    frame = spoiled()[:130]
    expected, values = signal.Monitor(run).update(frame)["scores"], frame.drop("time").to_numpy()
    for rows in (frame.to_dicts(), values, values.tolist()):
        monitor = signal.Monitor(run)
        np.testing.assert_allclose(
            [monitor.update(row)["scores"][0] for row in rows], expected, atol=1e-5
        )
    for rows, cause in (
        ([1, 2], r"must be \[n, 3\]"),
        ({"pressure": 1}, "no 'vibration'"),
        ("a", "numbers"),
    ):
        with pytest.raises(InputError, match=cause):
            monitor.update(rows)
    assert monitor.rows == 130 and np.isnan(monitor.update([None] * 3)["scores"]).all()


def test_a_second_channel_gets_its_own_alarm_and_a_silent_one_a_warning(run, caplog):
    rows = FRAME[6000:6400].drop("time").to_numpy().copy()
    rows[100:, 0], rows[200:, 2], rows[300:, 1] = rows[100:, 0] + 9, rows[200:, 2] + 90, np.nan
    alarms = signal.Monitor(run).update(rows)["alarms"]
    assert [(x["row"], x["channel"]) for x in alarms] == [(100, "pressure"), (200, "temperature")]
    assert "vibration has no numbers" in caplog.text
    with pytest.raises(InputError, match="every 600 s"):
        signal.Monitor(run).update(FRAME.gather_every(10))


def test_its_memory_does_not_grow(run):
    def size():
        state = vars(monitor) | vars(monitor._shapes)
        return len(pickle.dumps([state[key] for key in state if key not in ("_shapes", "_encode")]))

    monitor = signal.Monitor(run)
    monitor.update(FRAME[:200])
    before = size()
    monitor.update(FRAME[200:])
    assert size() < before + 100


def test_a_model_in_a_released_format_can_be_watched():
    monitor, t = signal.Monitor(Path(__file__).parent / "released/format-1/signal"), np.arange(400)
    alarms = monitor.update(np.sin(t / 3) + 0.1 * np.sin(t**2) + 3 * (t == 300))["alarms"]
    assert [one["row"] for one in alarms] == [300]


def test_the_command_reads_a_file_as_people_save_it(run, tmp_path, cli):
    frame, path = spoiled(), tmp_path / "a.csv"
    expected = signal.Monitor(run).update(frame)["alarms"]
    text = frame.write_csv(separator=";", decimal_comma=True, line_terminator="\r\n")
    path.write_text("\ufeffPump 7\r\n\r\n" + text.upper().rstrip(), newline="")
    result = cli("signal", "watch", path, "--model", run)
    alarms = list(map(json.loads, result.out.splitlines()))
    assert result.status == 0 and [x["time"] for x in alarms] == [x["time"] for x in expected]
    assert cli("signal", "watch", path, "--model", run, "--strict").status == 1
    frame[:90].write_csv(path)
    assert cli("signal", "watch", path, "--model", run, "--strict").status == 0


def test_an_alarm_comes_before_standard_input_ends(run):
    command, pipes = [*COMMAND, "signal", "watch", "-", "--model", run], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipes, stdout=pipes, text=True) as process:
        print(spoiled()[:101].write_csv(), file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["row"] == 100


def test_following_loses_no_partial_line_and_no_rotation(tmp_path):
    (path := tmp_path / "log.csv").write_text("a,b\n1,10\n2,2")
    tables = stream.tables(path, True, None)

    def arrived():
        return next(tables).columns["b"].tolist()

    assert arrived() == [10]
    with path.open("a") as file:
        print("0\n3,3", end="", file=file, flush=True)
        assert arrived() == [20]
        path.rename(tmp_path / "log.1")
        path.write_text("b,a\n40,4\n")
        print("0", end="", file=file, flush=True)
    assert [arrived(), arrived()] == [[30], [40]]
    path.write_text("50,5\n60,6\n70,7\n")  # emptied in place, and already longer than before
    assert arrived() == [50, 60, 70]
    path.write_text("\0" * 15 + "80,8\n")  # emptied, and its writer goes on where it was
    assert arrived() == [80]

"""What a command may replace: its own earlier output, and with --force a named file."""

import json
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from conftest import COMMAND, RELEASED, TINY, train_tiny, until
from matplotlib.figure import Figure

import jepalab
from jepalab import InputError, runs
from jepalab.signal import pump

FRAME = pump.frame().select("time", "pressure").slice(6500, 1500)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.write_csv("feb.csv")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def theirs(path):
    """A file of that kind, as the user's own tools write it."""
    if path.suffix in (".png", ".svg", ".pdf"):
        Figure().suptitle("jepalab").figure.savefig(path)
    elif path.suffix == ".npy":
        np.save(path, np.zeros(1500, np.float32))
    else:
        frame = pl.DataFrame({"row": [0], "score": [1], "channel": [0], "filled": [0], "note": [1]})
        frame.write_csv(path) if path.suffix == ".csv" else frame.write_parquet(path)


@pytest.mark.parametrize(
    ("job", "name"),
    [
        *((["anomalies", "--scores"], f"jan.{kind}") for kind in ("csv", "parquet", "npy")),
        *((["anomalies", "--plot"], f"jan.{kind}") for kind in ("png", "svg", "pdf")),
        (["forecast", "--horizon=3", "--plot"], "jan.png"),
        (["encode", "--out"], "jan.npy"),
    ],
)
def test_only_its_own_output_is_replaced(job, name, tmp_path, cli, refused):
    theirs(tmp_path / name)
    before, command = contents(tmp_path), ("signal", *job, name, "feb.csv")
    assert "--force" in refused(*command) and contents(tmp_path) == before
    assert cli(*command, "--force").status == 0 and contents(tmp_path) != before
    assert cli(*command).status == (2 if name.endswith(".npy") else 0)


def test_embeddings_and_the_example_need_force(trained, tmp_path, cli, refused):
    (tmp_path / "a.clj").write_text("(inc 1)")
    theirs(tmp_path / "a.npy")
    for command in (
        ("code", "embed", trained["run"], "a.clj", "--out", "a.npy"),
        ("signal", "example", "feb.csv"),
    ):
        assert "--force" in refused(*command) and cli(*command, "--force").status == 0


def test_an_input_is_never_replaced_nor_a_file_that_came_meanwhile(tmp_path, refused):
    os.link("feb.csv", "link.csv")
    assert "in use" in refused("signal", "anomalies", "feb.csv", "--scores", "link.csv", "--force")
    late = tmp_path / "late.csv"
    with pytest.raises(InputError, match="exists"):
        jepalab.signal.anomalies(FRAME, scores=late, watch=lambda *_: late.write_text("mine"))
    assert late.read_text() == "mine"


def test_a_run_that_is_read_is_not_replaced(trained, tmp_path, refused):
    jepalab.signal.fit(FRAME, out="model")
    shutil.copytree(trained["run"], "code")
    before, model = contents(tmp_path), ("feb.csv", "--model=model", "--out=./model", "--force")
    assert "in use" in refused("signal", "anomalies", *model)
    assert "in use" in refused("signal", "forecast", "--horizon=3", *model)
    assert "in use" in refused("meter", "code", "code", "--out=code", "--force")
    assert "--out needs a value" in refused("signal", "anomalies", "feb.csv", "--out", "--force")
    assert contents(tmp_path) == before


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    (path := tmp_path / "a.csv").touch(0o600)
    jepalab.signal.anomalies(FRAME, scores=path, force=True)
    assert path.stat().st_size and path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("exists", [False, True])
def test_a_picture_may_go_in_the_runs_folder(exists, tmp_path, cli):
    if exists:
        (tmp_path / "e").mkdir()
    command = "signal", "anomalies", "feb.csv", "--out=e", "--plot=e/p.png", "--scores=e/s.csv"
    assert cli(*command).status == cli(*command, "--force").status == 0
    assert {"p.png", "s.csv", "run.json"} < set(os.listdir("e")) and cli("report", "e").status == 0


@pytest.mark.parametrize("name", ["Cost ($) % of budget ($)", "a\x1b[31m\uffff", r"$\frac$ _^"])
def test_any_name_can_be_drawn(name):
    frame = pump.frame().select(**{name: "pressure"})
    assert jepalab.signal.anomalies(frame, plot="a.svg", out="run")["anomalies"]
    jepalab.signal.forecast(frame.head(300), 3, plot="b.svg")
    assert all(ElementTree.parse(path).getroot().tag.endswith("svg") for path in ("a.svg", "b.svg"))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_latin_1_names_reach_every_output(cli):
    name = os.fsdecode(b"m\xe4rz")
    shutil.copy("feb.csv", f"{name}.csv")
    outputs = "--out", name, "--plot", f"{name}.svg", "--scores", f"{name}.parquet", "--force"
    assert cli("signal", "anomalies", f"{name}.csv", *outputs).status == 0
    assert cli("signal", "anomalies", f"{name}.csv", "feb.csv").status == 0
    assert cli("report", name, "--out", f"{name}.html").status == 0


MINE = (
    "weights-epoch_000100.safetensors",
    "recipe-experimental.py",
    "weights-0123456789ab.safetensors",
)


@pytest.mark.parametrize("seeds", [1, 2])
@pytest.mark.parametrize("name", [*MINE, "run.json", "seed-0"])
def test_a_folder_that_is_no_run_is_left_alone(name, seeds, tmp_path, refused):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text(json.dumps({"format": 1, "kind": "code", "sha256": {}}))
    before = contents(tmp_path)
    assert "not a run" in refused("code", "train", "--out=out", "--force", "--seeds", seeds)
    assert "not a run" in refused("code", "train", "--out=out", "--resume")
    assert contents(tmp_path) == before


def test_replacing_a_run_removes_only_what_it_lists(tmp_path):
    train_tiny(folder := tmp_path / "run")
    for name in MINE:
        (folder / name).write_text("mine")
    jepalab.signal.forecast(FRAME, 3, out=folder, force=True)
    assert set(os.listdir(folder)) == {*MINE, *runs.file_names(folder)}
    with pytest.raises(InputError, match="already holds a run"):
        train_tiny(folder, seeds=2)
    for _ in range(2):
        train_tiny(folder, seeds=2, force=True)
        assert set(os.listdir(folder)) == {*MINE, "seed-0", "seed-1"}


def test_a_second_training_is_refused_and_the_first_goes_on(tmp_path, refused):
    settings = [f"--set={name}={value}" for name, value in TINY["fast"].items()]
    with subprocess.Popen([*COMMAND, "code", "train", "--seconds=500", *settings]) as first:
        try:
            (folder,) = (
                x.parent for x in until(lambda: [*tmp_path.glob("runs/*/run.json")], first)
            )
            (other := tmp_path / "runs" / "another tool").mkdir()
            (other / "run.json").write_text("{}")
            for options in (
                ["--resume"],
                ["--out", folder, "--force"],
                ["--out", folder, "--seeds=2"],
            ):
                assert "being written" in refused("code", "train", *options)
            assert jepalab.code.load(folder).clock.steps > 0 and first.poll() is None
        finally:
            first.kill()


def test_saves_at_once_leave_a_whole_run_and_can_be_read_meanwhile(tmp_path):
    models = [jepalab.Decoder.load(RELEASED / "decoder") for _ in range(2)]
    models[1].net.weights = models[1].net.weights + 1
    models[0].save("run")
    start, refusals = threading.Barrier(3), []

    def save(model):
        start.wait()
        for _ in range(60):
            try:
                model.save("run", force=True)
            except InputError as error:
                refusals.append(str(error))

    with ThreadPoolExecutor(2) as pool:
        saves = [pool.submit(save, model) for model in models]
        start.wait()
        while not all(one.done() for one in saves):
            runs.load(tmp_path / "run", "decoder")
    assert [one.result() for one in saves] == [None, None] and len(os.listdir("run")) == 2
    assert refusals and all("being written" in message for message in refusals)

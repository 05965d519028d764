"""The Python interface with arguments as programs really pass them."""

import inspect
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from conftest import RELEASED, TINY

import jepalab
from jepalab import InputError, code, meter, research, runs, signal

WAVE = np.sin(np.arange(600) / 5) + np.random.default_rng(0).normal(0, 0.1, 600)
SMALL = jepalab.Encoder(4, 3, passes=2)
CODES = SMALL.encode(WAVE[:160].reshape(-1, 16))
RUN = RELEASED / "fast"
# Enough for each function to reach the argument under test.
NEEDED = {"run": RUN, "text": "(inc MASK)", "texts": [], "paths": "a.clj", "path": "a.clj"}
NEEDED |= {"data": WAVE, "horizon": 3, "job": "anomalies", "files": [], "out": "a.csv"}
NEEDED |= {"folder": "lab", "agent": "true", "address": "local", "encoder": SMALL}
NEEDED |= {"dim": 3, "depth": 2, "codes": CODES, "next_codes": CODES, "inputs": CODES}
NEEDED |= {"fields": np.zeros((10, 16)), "goals": CODES, "low": -1, "high": 1, "targets": CODES}
NEEDED |= {"actions": [0.5], "name": "classic", "file": "a.csv", "model": "run", "result": {}}


def public():
    for module in (code, signal, meter, research):  # `code` has train, load and evaluate too
        yield from (getattr(module, name) for name in module.__all__)
    yield from (jepalab.report, jepalab.WorldModel, jepalab.Decoder, jepalab.LCN, jepalab.Encoder)
    model = jepalab.WorldModel.load(RELEASED / "world-model")
    yield from (model.save, model.load, model.encode_action, model.rollout, model.plan)
    yield from (jepalab.WorldModel(SMALL).fit, jepalab.Decoder(SMALL).fit, jepalab.LCN(3, 2).fit)
    yield from (SMALL.encode, SMALL.preset)


@pytest.mark.parametrize("function", list(public()), ids=lambda x: x.__qualname__)
def test_a_wrong_type_is_an_input_error(function, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parameters = inspect.signature(function).parameters.values()
    named = [x for x in parameters if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
    needed = {x.name: NEEDED[x.name] for x in named if x.default is x.empty}
    first = [WAVE] * (function is signal.fit)
    for parameter in named:
        for wrong in (object(), [object()], {1: 2}, b"\xff", 1.5j):
            with pytest.raises(InputError):
                function(*first, **needed | {parameter.name: wrong})
    assert not list(tmp_path.iterdir())


def test_numpy_scalars_are_stored_and_returned_as_plain_numbers(tmp_path):
    n = np.int64
    settings = {name: n(value) for name, value in TINY["fast"].items()} | {"tau": np.float32(0.5)}
    results = [
        code.train(steps=n(2), seed=n(1), settings=settings, out=tmp_path / "a"),
        signal.forecast(
            WAVE, n(3), coverage=np.float32(0.75), backtest=np.True_, out=tmp_path / "b"
        ),
        signal.fit(WAVE, train=n(500), seed=np.array(1), out=tmp_path / "c"),
        meter.encoder(jepalab.Encoder(n(4), n(3)), np.array([2, 3]), out=tmp_path / "d"),
        meter.predictor(SMALL, hop=n(4), epochs=n(1), out=tmp_path / "e"),
        research.init(tmp_path / "f", seconds=np.float32(1), memory_mb=n(900)),
    ]
    assert json.loads(json.dumps(results)) == results
    assert runs.read_record(tmp_path / "a")["settings"]["tau"] == 0.5


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    np.save(tmp_path / "wave.npy", WAVE)
    signal.fit("~/wave.npy", out="~/run")
    jepalab.Decoder.load(RELEASED / "decoder").save("~/decoder")
    jepalab.report("~/run", "~/decoder", out="~/report.html")
    (one,) = signal.each("anomalies", "~/wave.npy", model="~/run")
    assert one["file"] == str(tmp_path / "wave.npy") and "error" not in one
    assert (tmp_path / "report.html").exists() and not list(here.iterdir())


def test_lists_may_be_any_iterable_but_text_is_none(tmp_path):
    np.save(tmp_path / "wave.npy", WAVE)
    assert len(signal.each("forecast", tmp_path.glob("*.npy"), horizon=2)) == 1
    with pytest.raises(InputError, match="`texts` must be a list or a dict"):
        code.fill_batch(RUN, "(inc MASK)")
    with pytest.raises(InputError, match="`top` must be a whole number, not '3'"):
        signal.each("anomalies", tmp_path / "wave.npy", top="3")
    assert pickle.loads(pickle.dumps(signal.anomalies)) is signal.anomalies  # for a process pool


def test_frames_and_arrays_of_any_kind(tmp_path):
    frame = pd.DataFrame({"x": WAVE, "tags": [[1]] * len(WAVE)})
    assert signal.fit(frame, frame, out=tmp_path / "run")["samples"] == 2 * len(WAVE)
    assert signal.anomalies(1000 * WAVE.astype(np.float16))["columns"] == ["0"]
    with pytest.raises(InputError, match="give one file"):
        signal.anomalies(["a.csv", "b.csv"])


def test_a_masked_field_is_refused():
    with pytest.raises(InputError, match=r"fields\[3\] .* masked"):
        SMALL.encode(np.ma.masked_equal(np.arange(16), 3))


def test_each_opens_its_model_once(tmp_path, monkeypatch):
    np.save(path := tmp_path / "wave.npy", WAVE)
    signal.fit(path, out=tmp_path / "run")
    opened, load = [], runs.load
    monkeypatch.setattr(runs, "load", lambda *given: opened.append(given) or load(*given))
    results = signal.each("anomalies", [path] * 3, model=tmp_path / "run")
    assert len(opened) == 1 and len(results) == 3 and "error" not in results[0]

import subprocess
import sys

import pytest
import typer
from conftest import train_tiny

from jepalab.cli import app


def commands(command=None, path=()):
    command = command or typer.main.get_command(app)
    yield path
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, (*path, name))


@pytest.mark.parametrize("path", list(commands()), ids=" ".join)
def test_help_has_an_example(path, cli):
    assert f"Example: jepalab {' '.join(path)}" in cli(*path, "--help").out


def test_help_imports_no_array_library():
    script = "import sys, jepalab.cli; sys.exit(bool({'numpy', 'jax'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_eval_repeats_the_scores_and_adds_tables(trained, cli):
    scores = cli("code", "eval", trained["run"], "--json").json
    for key in trained.keys() - {"total_seconds", "peak_memory_mb"}:
        assert scores[key] == trained[key]
    families, spans = scores["by_family"], scores["by_span_length"]
    assert [len(families), sum(row["n"] for row in families)] == [21, 20_000]
    assert [len(spans), sum(row["n"] for row in spans)] == [5, 2000]
    regret = sum(row["n"] * row["regret_pct"] for row in families) / 20_000
    assert regret == pytest.approx(scores["regret_pct"])
    assert spans[0]["ceiling_pct"] == pytest.approx(scores["ceiling_pct"])
    for row in families + spans:
        assert row["interval"][0] <= row["acc_pct"] <= row["interval"][1]
        assert row["untrained_acc_pct"] < row["ceiling_pct"] > row["frequent_acc_pct"]
    text = cli("code", "eval", trained["run"]).out
    assert "U cond" in text and "\nval_class_acc_pct: " in text


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("(let [x 3] (inc MASK))", "x"),
        ("(let [y 3,] ; MASK\n  (inc MASK))", "y"),
        ("(when (pos? 3) 4 MASK", ")"),
        ("(map MASK [x] (inc x)) [1 2 3])", "(fn"),
    ],
)
def test_fill(text, answer, trained, cli):
    candidates = cli("code", "fill", trained["run"], text, "--json").json["candidates"]
    assert candidates[0]["text"] == answer
    assert [c["score"] for c in candidates] == sorted(c["score"] for c in candidates)[::-1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("(inc 3)", "no MASK"),
        ("", "no MASK"),
        ("(+ MASK\n MASK)", "2 MASKs (at 1:4, 2:2)"),
        ("(let [total 3] (inc MASK))", "column 7: `total` is outside the model's vocabulary"),
        ("(+ 31 MASK)", "`31`"),
        ("(+ PAD MASK)", "`PAD`"),
        ("(\x1b[2J MASK)", r"`\x1b`"),
    ],
)
def test_fill_refuses(text, cause, trained, refused):
    assert cause in refused("code", "fill", trained["run"], text)


def test_a_bad_batch_line_is_named(trained, tmp_path, refused):
    for line in ("{", "[]", '{"text": "(inc 1)"}'):
        (tmp_path / "b.jsonl").write_text('{"text": "(inc MASK)"}\n' + line)
        assert "b.jsonl:2" in refused(
            "code", "fill", trained["run"], "--batch", tmp_path / "b.jsonl"
        )


def test_a_value_run_names_values(tmp_path, cli, refused):
    train_tiny(tmp_path / "run", task="value", steps=2000)
    answer = cli("code", "fill", tmp_path / "run", "(not (pos? 4))", "--json").json
    assert answer["candidates"][0]["text"] in ("false", "true")
    assert "no MASK" in refused("code", "fill", tmp_path / "run", "(inc MASK)")
    assert cli("code", "eval", tmp_path / "run", "--json").json["ceiling_pct"] == 100


def test_sample(cli):
    def sample(*options):
        return cli("code", "sample", "-n", 20, "--family", "o", "--json", *options).json["samples"]

    assert sample() == sample() != sample("--seed", 1)
    for plain, masked in zip(sample(), sample("--masked"), strict=True):
        assert plain["value"] == str(int(plain["tokens"][4]) <= 0).lower()
        hole = masked["tokens"].index("MASK")
        masked["tokens"][hole : hole + 1] = masked["span"]
        assert masked["tokens"] == plain["tokens"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("sample --family Z", "A to U"),
        ("sample -n 0", "from 1"),
        ("train --seconds 1 --steps 1", "not both"),
        ("train --seconds nan", "--seconds"),
        ("train --steps 0", "--steps"),
        ("train --seed -1", "seed"),
        ("train --task other", "mask or value"),
        ("train --recipe other", "fast, classic"),
        ("train --backend torch", "jax or mlx"),
        ("train --set speed=1", "no setting 'speed'"),
        ("train --set batch=1.5", "whole number"),
        ("train --set batch=7", "must divide"),
        ("train --resume", "no unfinished run"),
        ("eval nowhere", "no such folder"),
        ("tokens nothing.clj", "nothing.clj"),
        ("embed run src --out missing/a.npy", "folder that exists"),
    ],
)
def test_bad_options_write_nothing(arguments, cause, tmp_path, monkeypatch, refused):
    monkeypatch.chdir(tmp_path)
    assert cause in refused("code", *arguments.split())
    assert not list(tmp_path.iterdir())

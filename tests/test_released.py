"""What a release stored opens whole, and gives the answers that it gave then."""

import json
import re
import runpy
import subprocess
import sys

import pytest
from conftest import RELEASED
from test_research import attempt, edit, git

import jepalab
from jepalab import research, runs

STORED = RELEASED / "every-kind"
MAKER = runpy.run_path(RELEASED.parent / "make.py")
THEN = json.loads((STORED / "answers.json").read_text())
# These depend on the machine, the moment or the folder.
VARYING = {"total_seconds", "training_seconds", "pairs_per_second", "peak_memory_mb"}
VARYING |= {"run", "workspace", "backend", "device"}


def assert_same(now, then, at=""):
    """All that was there still is. Rounding on another processor may flip a few answers."""
    if isinstance(then, dict):
        for key in then.keys() - VARYING:
            assert_same(now[key], then[key], f"{at}/{key}")
    elif isinstance(then, list):
        for one, other in zip(now, then, strict=True):
            assert_same(one, other, at)
    elif isinstance(then, float):
        is_share = "_pct" in at or "interval" in at
        assert now == pytest.approx(then, rel=1e-3, abs=0.6 if is_share else 1e-3, nan_ok=True), at
    elif at == "/verdict":
        assert re.sub(r"\d+\.\d", "", now) == re.sub(r"\d+\.\d", "", then)
    else:
        assert now == then, at


@pytest.mark.parametrize("name", [name for name in THEN["runs"] if name != "seeds/seed-0"])
def test_a_stored_run_answers_as_it_did(name):
    assert_same(MAKER["answers"](STORED / name), THEN["runs"][name])


@pytest.mark.parametrize("name", ["series", "images", "episodes", "own-task"])
def test_a_stored_run_on_users_data_answers_as_it_did(name):
    answers = runpy.run_path(RELEASED.parent / "make_own_data.py")["answers"]
    then = json.loads((RELEASED / "own-data" / "answers.json").read_text())
    assert_same(answers(RELEASED / "own-data" / name), then[name])


@pytest.mark.parametrize("name", ["mask", "value"])
def test_the_same_steps_give_the_released_scores(name, tmp_path):
    assert_same(MAKER["train"](name, tmp_path / name), runs.read_record(STORED / name)["scores"])


@pytest.mark.parametrize("name", ["fast", "classic", "fast-on-files", "real"])
def test_runs_of_the_shipped_recipes_score_as_they_did(name):
    then, now = runs.read_record(RELEASED / name)["scores"], jepalab.code.evaluate(RELEASED / name)
    key = "regret_pct" if name in ("fast", "classic") else "val_nonbracket_acc_pct"
    assert then[key] > 0 and now[key] == pytest.approx(then[key], abs=0.05)
    assert now["val_mean_cos"] == pytest.approx(then["val_mean_cos"], abs=1e-4)


@pytest.mark.slow
def test_a_stored_workspace_runs_its_own_scripts_and_recipe(tmp_path):
    git(tmp_path, "clone", "--quiet", "--branch=main", str(STORED / "lab.bundle"), "lab")
    assert_same(research.status(lab := tmp_path / "lab"), THEN["status"])
    assert "0 of 1 edits kept" in jepalab.report(lab, out=tmp_path / "a.html")["verdict"]
    subprocess.run([sys.executable, "prepare_jepa.py"], cwd=lab, check=True)
    assert (lab / "data/val_pairs.txt").read_text().count("\n") == 10_000
    command = [sys.executable, "train_jepa.py", "--seconds=3"]
    log = subprocess.check_output(command, cwd=lab, text=True)
    assert float(re.search(r"^val_distinct_acc_pct: (.*)", log, re.MULTILINE)[1]) > 1
    edit(lab, 'PRESETS["value"]["warmup"] = 1e7')  # as in its first trial, nothing is learned
    first, result = THEN["status"]["trials"][0], research.try_edit(lab, seed=0)
    assert (result["status"], result["number"]) == ("discard", 2)
    assert result["score"] == pytest.approx(first["score"], abs=3)


def test_a_stored_ledger_goes_on_from_its_best_recipe(tmp_path):
    git(tmp_path, "clone", "--quiet", "--branch=main", str(RELEASED / "workspace.bundle"), "lab")
    assert attempt(lab := tmp_path / "lab", "GAIN = 9")["effect"] == pytest.approx(4, abs=1)
    assert [one["status"] for one in research.status(lab)["trials"]] == ["keep", "discard", "keep"]

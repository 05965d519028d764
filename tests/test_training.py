"""The trainer: seeds, the clock, interruptions, users' recipes and stored runs."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from conftest import TINY, amend, train_tiny

import jepalab
from jepalab import runs
from jepalab.training import trainer

SETTINGS = [f"--set={name}={value}" for name, value in TINY["fast"].items()]
CONSTANT = """
from dataclasses import dataclass
import numpy as np

print("the recipe ran")

@dataclass(frozen=True)
class Settings:
    batch: int = 8
    loss: float = 1.0

def init(s, problem, rng):
    return {"weights": {"code": np.ones(4, np.float32)}}

def update(be, s, state, batch, progress):
    return state, be.xp.log(s.loss - progress + 0.5)

def embed(be, s, state, span):
    return be.xp.ones((len(span), 1)) * state["weights"]["code"]

def predict(be, s, state, context):
    return embed(be, s, state, context), embed(be, s, state, context)
"""


@pytest.fixture
def constant(tmp_path):
    (tmp_path / "constant.py").write_text(CONSTANT)
    return tmp_path / "constant.py"


@pytest.fixture
def copy(trained, tmp_path):
    return Path(shutil.copytree(trained["run"], tmp_path / "copy"))


def weights(folder):
    return runs.read_record(folder)["sha256"]["weights"]


def test_a_seed_repeats_a_run(tmp_path):
    a, b, _ = (train_tiny(tmp_path / n, seed=s) for n, s in (("a", 1), ("b", 1), ("c", 2)))
    assert weights(tmp_path / "a") == weights(tmp_path / "b") != weights(tmp_path / "c")
    assert a["regret_pct"] == b["regret_pct"]
    assert a["num_steps"] == 8


def test_a_time_budget_is_spent_and_ends_the_schedule(tmp_path):
    seen = []
    scores = train_tiny(tmp_path / "run", steps=None, seconds=0.5, watch=seen.append)
    assert 0.25 < scores["training_seconds"] < scores["total_seconds"]
    assert scores["finished"] and seen[-1].fraction > 0.5 > seen[0].fraction
    assert seen[-1].effective_rank > 2


def test_ctrl_c_keeps_the_run_and_resuming_gives_the_uninterrupted_result(tmp_path):
    def press(now):
        if now.steps > 100:
            signal.raise_signal(signal.SIGINT)

    train_tiny(tmp_path / "whole", steps=1500)
    stopped = train_tiny(tmp_path / "cut", steps=1500, watch=press)
    assert not stopped["finished"] and 100 < stopped["num_steps"] < 1500
    assert jepalab.code.load(tmp_path / "cut").clock.steps == stopped["num_steps"]
    assert jepalab.code.train(out=tmp_path / "cut", resume=True)["num_steps"] == 1500
    assert weights(tmp_path / "cut") == weights(tmp_path / "whole")


@pytest.mark.parametrize(("how", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_stopped_command_goes_on_with_resume(how, status, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = [sys.executable, "-m", "jepalab", "code", "train", "--seconds=500", *SETTINGS]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        while child.poll() is None and not list(tmp_path.glob("runs/[0-9]*/run.json")):
            time.sleep(0.05)
        child.send_signal(how)
    assert child.returncode == status
    (folder,) = tmp_path.glob("runs/*")
    done = jepalab.code.load(folder).clock.steps
    result = cli("code", "train", "--resume", "--steps", done + 5, "--json")
    assert done > 0 and result.json["num_steps"] == done + 5


def test_a_terminal_gets_a_bar_with_loss_and_rank(tmp_path):
    command = [sys.executable, "-m", "jepalab", "code", "train", "--seconds=1", *SETTINGS, "--json"]
    screen, terminal = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(
        command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, stderr=terminal
    ) as child:
        os.close(terminal)
        shown = b""
        with pytest.raises((OSError, EOFError)):  # how a closed terminal ends, by platform
            while chunk := os.read(screen, 4096):
                shown += chunk
            raise EOFError
        assert json.loads(child.stdout.read())["finished"]
    os.close(screen)
    assert b"loss" in shown and b"effective rank" in shown


def test_resuming_refuses_other_choices(copy, refused):
    resume = "code", "train", "--resume", "--out", copy
    assert "seed 0" in refused(*resume, "--seed", 5)
    assert "other code" in refused(*resume, "--recipe", "classic")
    assert "not a run" in refused("code", "train", "--resume", "--out", copy / "none")


def test_a_constant_encoder_gets_cosine_1_and_is_reported_as_collapsed(constant, tmp_path, cli):
    out = cli("code", "train", "--recipe", constant, "--steps", 2, "--out", tmp_path / "run").out
    for line in ("val_mean_cos: 1", "collapsed: true", "effective_rank: 1", "num_params: 4"):
        assert line in out.splitlines()


def test_a_loss_that_is_not_finite_stops_the_run(constant, tmp_path, refused):
    train = "code", "train", "--recipe", constant, "--out", tmp_path / "run", "--set", "loss=0"
    assert "loss is not finite" in refused(*train, "--steps", 1)
    assert not (tmp_path / "run").exists()
    assert "earlier checkpoint" in refused(*train, "--steps", 50)
    assert not jepalab.code.load(tmp_path / "run").clock.finished


def test_code_from_elsewhere_runs_only_with_trust(constant, tmp_path, cli, refused):
    jepalab.code.train(recipe=constant, steps=1, out=tmp_path / "mine")
    constant.unlink()
    assert cli("code", "fill", tmp_path / "mine", "(inc MASK)").status == 0
    foreign = shutil.copytree(tmp_path / "mine", tmp_path / "foreign")
    amend(foreign, recipe="fast")
    message = refused("code", "eval", foreign)
    assert "--trust" in message and "the recipe ran" not in message
    trusted = cli("code", "eval", foreign, "--trust", "--json")
    assert trusted.json["collapsed"] and "the recipe ran" in trusted.err


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("def update", "def renamed", "must define `update`"),
        ("import numpy as np", "import numpy as", "SyntaxError"),
        ("s.loss - progress", "missing", "constant.py:16: NameError"),
        ("batch: int = 8", "size: int = 8", "field `batch`"),
    ],
)
def test_a_broken_recipe_gets_its_cause(old, new, cause, constant, tmp_path, refused):
    constant.write_text(CONSTANT.replace(old, new))
    assert cause in refused("code", "train", "--recipe", constant, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_run_is_replaced_only_by_force_and_other_folders_never(copy, refused):
    before = weights(copy)
    assert "--force" in refused("code", "train", "--out", copy)
    assert "not a run" in refused("code", "train", "--out", copy.parent, "--force")
    assert weights(copy) == before
    (copy / "notes.txt").write_text("mine")
    train_tiny(copy, force=True)
    assert weights(copy) != before
    assert sorted(path.suffix for path in copy.iterdir()) == [
        ".json",
        ".py",
        ".safetensors",
        ".txt",
    ]


def test_a_run_that_appears_while_another_starts_is_not_replaced(copy, tmp_path, monkeypatch):
    before, loop = weights(copy), trainer.fit

    def late(*arguments):
        copy.rename(tmp_path / "contested")
        loop(*arguments)

    monkeypatch.setattr(trainer, "fit", late)
    with pytest.raises(jepalab.InputError, match="already holds a run"):
        train_tiny(tmp_path / "contested")
    assert weights(tmp_path / "contested") == before


@pytest.mark.parametrize("writes", [0, 1, 2])
def test_a_save_that_fails_leaves_the_old_run_whole(writes, copy, monkeypatch):
    run, left = jepalab.code.load(copy), iter(range(writes))
    run.model.state, run.clock.steps = run.model.first_state(), 1

    def sync(_):
        if next(left, None) is None:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises(OSError, match="No space"), runs.claim(copy, force=True) as writer:
        run.save(writer)
    assert jepalab.code.load(copy).clock.steps == 1500


@pytest.mark.parametrize("pattern", ["*.json", "*.safetensors", "*.py"])
def test_a_truncated_or_incomplete_run_names_the_file(pattern, copy, refused):
    (path,) = copy.glob(pattern)
    path.write_bytes(path.read_bytes()[:300])
    assert f"{path} is damaged" in refused("code", "eval", copy)
    path.unlink()
    assert path.name in refused("code", "eval", copy)


def test_a_newer_format_or_a_gutted_record_is_refused(copy, refused):
    amend(copy, training={})
    assert "damaged" in refused("code", "eval", copy)
    amend(copy, format=runs.FORMAT + 1)
    assert "upgrade jepalab" in refused("code", "eval", copy)

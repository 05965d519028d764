"""A full disk, a kill in mid-save and a closed pipe: a clear message, and nothing lost."""

import subprocess
import sys

import numpy as np
import pytest

import jepalab
from jepalab import runs

COMMAND = [sys.executable, "-m", "jepalab"]


@pytest.fixture
def readings(tmp_path):
    np.save(
        path := tmp_path / "my readings.npy", np.sin(np.arange(20_000) / 5) + np.arange(20_000) % 7
    )
    return path


@pytest.mark.parametrize("job", ["fit", "encode"])
def test_a_file_that_cannot_grow_leaves_the_old_one(job, readings, tmp_path, cli):
    out = tmp_path / ("my run" if job == "fit" else "my codes.npy")
    arguments = ["signal", job, readings, "--out", out, *["--force"] * (job == "fit")]
    assert cli(*arguments).status == 0
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    done = subprocess.run(
        ["sh", "-c", 'ulimit -f 20 && exec "$@"', "sh", *COMMAND, *arguments, "--seed", "1"],
        capture_output=True,
        text=True,
    )
    assert (
        done.returncode == 2 and f"error: {out}" in done.stderr and "Traceback" not in done.stderr
    )
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("moment", [1, 2])
def test_a_kill_during_a_save_leaves_the_old_run(moment, tmp_path):
    runs.keep(tmp_path / "run", "meter", {"old": True}, picture=b"old")
    script = f"""import os, sys
from jepalab import runs
calls = iter(range(1, 9))
os.fsync = lambda _: next(calls) == {moment} and os.kill(os.getpid(), 9)
runs.keep(sys.argv[1], "meter", {{}}, force=True, picture=b"new")"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "run"]).returncode == -9
    stored = runs.load(tmp_path / "run", "meter")
    assert (
        stored.record["result"] == {"old": True} and stored.tensors["picture"].tobytes() == b"old"
    )
    runs.keep(tmp_path / "run", "meter", {}, force=True)
    assert len(list((tmp_path / "run").iterdir())) == 2


@pytest.mark.parametrize("count", ["3", "50000"])
def test_a_closed_pipe_is_no_error(count):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "code", "sample", "-n", count], **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_it_works_with_no_cache_folder(readings, monkeypatch):
    monkeypatch.setenv("JEPALAB_CACHE", str(readings / "under a file"))
    monkeypatch.delenv("NUMBA_CACHE_DIR")
    script = "import jepalab; print(jepalab.Encoder(3, 2).encode([1] * 8).sum())"
    found = float(subprocess.check_output([sys.executable, "-c", script]))
    assert found == pytest.approx(jepalab.Encoder(3, 2).encode([1] * 8).sum())

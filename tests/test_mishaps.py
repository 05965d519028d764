"""A full disk, a kill in mid-save, a closed pipe, a bad cache: nothing is lost."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import COMMAND

import jepalab
from jepalab import caches, runs


@pytest.fixture
def readings(tmp_path):
    np.save(
        path := tmp_path / "my readings.npy", np.sin(np.arange(20_000) / 5) + np.arange(20_000) % 7
    )
    return path


@pytest.mark.parametrize(
    ("job", "option", "name"),
    [
        ("fit", "--out", "my run"),
        ("encode", "--out", "my codes.npy"),
        ("anomalies", "--scores", "a.parquet"),
        ("anomalies", "--scores", "a.csv"),
        ("anomalies", "--plot", "a.png"),
    ],
)
def test_a_file_that_cannot_grow_leaves_the_old_one(job, option, name, readings, tmp_path, cli):
    arguments = ["signal", job, readings, option, out := tmp_path / name, "--force"]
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


@pytest.mark.parametrize("is_new", [False, True])
@pytest.mark.parametrize("moment", [1, 2, 3, 4])
def test_a_kill_during_a_save_leaves_the_old_run_and_no_litter(moment, is_new, tmp_path):
    def save(result, force):
        with runs.claim(folder, force) as writer:
            writer.keep("meter", result, b"old")

    folder = tmp_path / "run"
    if not is_new:
        save({"old": True}, force=False)
    script = f"""import os, sys
from jepalab import runs
calls, replace = iter(range(1, 9)), os.replace
os.replace = lambda *x: os.kill(os.getpid(), 9) if next(calls) == {moment} else replace(*x)
with runs.claim(sys.argv[1], True) as writer:
    writer.keep("meter", {{}}, b"new")"""
    assert subprocess.run([sys.executable, "-c", script, folder]).returncode == -9
    if not is_new:
        stored = runs.load(folder, "meter")
        assert stored.record["result"] == {"old": True}
        assert stored.tensors["picture"].tobytes() == b"old"
    save({}, force=not is_new)
    assert len(list(folder.iterdir())) == 2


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


KERNEL = """import jepalab
from jepalab.code.project import text
found = text.lay_out([__import__("numpy").array([2, 10, 7], "int32")])
print(found.parent.sum(), sum(text._parse.stats.cache_hits.values()))"""
PROGRAM = """import jax.monitoring, jepalab.nn.backend as seam
events = []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
be = seam.get_backend("jax")
print(be.compile(lambda x: 2 * x + 1)(3), sum(name.endswith("cache_hits") for name in events))"""


@pytest.mark.parametrize("script", [KERNEL, PROGRAM], ids=["numba", "jax"])
@pytest.mark.slow
def test_a_damaged_or_full_cache_costs_one_compiling(script, tmp_path, monkeypatch):
    def run(limit="unlimited"):
        """The answer, and whether it came from the cache."""
        line = ["sh", "-c", f'ulimit -f {limit} && exec "$@"', "sh", sys.executable, "-Bc", script]
        done = subprocess.run(line, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.split()

    def flip(data):
        return data[: len(data) // 2] + bytes(64) + data[len(data) // 2 + 64 :]

    monkeypatch.setenv("JEPALAB_CACHE", str(tmp_path))
    monkeypatch.delenv("NUMBA_CACHE_DIR")
    answer = run(limit=1)[0]
    for damage, pattern in ((lambda data: data[:100], "*"), (flip, "*[ce]")):
        run()
        for path in filter(Path.is_file, tmp_path.rglob(pattern)):
            path.write_bytes(damage(path.read_bytes()))
        assert run() == [answer, "0"]
    assert run() == [answer, "1"]


def test_a_cache_is_trimmed_to_its_latest_files(tmp_path, monkeypatch):
    (folder := tmp_path / "jax").mkdir()
    for age in range(3):
        with (folder / f"{age}-cache").open("wb") as file:
            file.truncate(caches.MAX_BYTES * 2 // 5)
        os.utime(file.name, (1000 - age, 1000 - age))
    monkeypatch.setenv("JEPALAB_CACHE", str(tmp_path))
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
    assert sorted(path.name for path in folder.glob("?-cache")) == ["0-cache", "1-cache"]

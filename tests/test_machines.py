"""Containers, Macs and Windows, as far as they can be put on here."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from jepalab import InputError, arrays, machine

GIB = 2**30
V2 = {"cpu.max": "150000 100000\n", "memory.max": f"{GIB}\n"}
V1 = {"cpu/cpu.cfs_quota_us": "150000\n", "cpu/cpu.cfs_period_us": "100000\n"}
V1 |= {"memory/memory.limit_in_bytes": f"{GIB}\n"}
FREE = {"cpu.max": "max 100000\n", "memory.max": "max\n"}


@pytest.mark.parametrize(
    ("groups", "files", "is_limited"),
    [
        ("0::/\n", V2, True),
        (
            "0::/pod/job\n",
            {f"pod/{k}": x for k, x in V2.items()} | {"pod/job/cpu.max": "max 1"},
            True,
        ),
        ("4:memory:/docker/1a\n3:cpuset:/\n2:cpu,cpuacct:/docker/1a\n0::/\n", V1, True),
        ("0::/\n", FREE, False),
        ("1:cpu:/\n", V1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, False),
    ],
)
def test_a_containers_limits_count(groups, files, is_limited, tmp_path, monkeypatch, request):
    for name, text in (files | {"cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(machine, "_PROCESS", tmp_path)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "visible_cores", lambda: 64)
    for cached in (machine._quota, machine.memory_bytes):
        cached.cache_clear()
        request.addfinalizer(cached.cache_clear)
    machine.limit_libraries()
    assert machine.thread_count() == (2 if is_limited else 64)
    assert os.environ.get("OMP_NUM_THREADS") == ("2" if is_limited else None)
    assert (machine.memory_bytes() == GIB) == is_limited
    if is_limited:
        with pytest.raises(InputError, match=r"allows 1\.0 GiB"):
            arrays.check_memory("this", GIB // 2)


@pytest.mark.parametrize(
    ("system", "processor", "release", "has_mlx"),
    [
        ("darwin", "arm64", "22.6.0", False),  # macOS 13
        ("darwin", "arm64", "23.0.0", True),
        ("darwin", "arm64", "25.2.0", True),
        ("linux", "x86_64", "6.5.0-1025-azure", False),
    ],
)
def test_mlx_is_required_only_where_it_installs(system, processor, release, has_mlx):
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())
    (mlx,) = (Requirement(x) for x in project["project"]["dependencies"] if x.startswith("mlx"))
    facts = {"sys_platform": system, "platform_machine": processor, "platform_release": release}
    assert mlx.marker.evaluate(facts) == has_mlx


def test_windows_is_sent_to_wsl():
    script = """import sys, typer
sys.platform, sys.modules["fcntl"], sys.modules["resource"] = "win32", None, None
import jepalab.cli
try:
    jepalab.signal.anomalies
except jepalab.InputError as error:
    print(error)
jepalab.cli.main(["doctor"])"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 2 and "use WSL" in done.stdout
    assert done.stderr == f"error: {done.stdout}"

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import psutil
import pytest
from conftest import needs_ray
from test_research_scripts import commit_all, write
from uv import find_uv_bin

import jepalab
from jepalab import cluster as spreading
from jepalab.machine import thread_count
from jepalab.research.opening import open_workspace
from jepalab.signal import pump

LOCAL = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
LOCAL |= {"RAY_health_check_period_ms": "500", "RAY_health_check_initial_delay_ms": "0"}
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


def command(*arguments, under=()):
    line = [*under, sys.executable, "-m", "jepalab", *map(str, arguments), "--json"]
    return subprocess.Popen(line, env=os.environ | LOCAL, **PIPES)


@pytest.fixture(scope="module")
def cluster():
    script = Path(__file__).with_name("ray_cluster.py")
    with subprocess.Popen([sys.executable, script], env=os.environ | LOCAL, **PIPES) as process:
        line = next(x for x in process.stdout if x.startswith("address"))
        _, process.address, process.client_address = line.split()
        yield process


def trials_under(process):
    found = []
    for child in psutil.Process(process.pid).children(recursive=True):
        try:
            found += [child] * ("jepalab.research.recipes.worker" in child.cmdline())
        except psutil.Error:
            continue
    return found


@needs_ray
@pytest.mark.parametrize("way", ["address", "client_address"])
@pytest.mark.slow
def test_files_spread_over_workers_give_the_local_results(way, cluster, tmp_path):
    paths = [tmp_path / f"{seed}.csv" for seed in range(3)]
    for seed in (0, 2):
        pump.frame(seed).select("time", "pressure").write_csv(paths[seed])
    paths[1].write_text("nothing\nhere\n")
    jepalab.signal.fit(paths[0], train=6000, out=tmp_path / "run")
    # Under this, Ray's own hook would upload the folder and start the workers without jepalab.
    uv = [find_uv_bin(), "run", "--quiet", "--no-project"]
    model = "--model", tmp_path / "run"
    process = command(
        "signal", "anomalies", *paths, *model, "--ray", getattr(cluster, way), under=uv
    )
    results = json.loads(process.communicate(timeout=200)[0])["results"]
    assert results == jepalab.signal.each("anomalies", paths, model=tmp_path / "run")
    assert process.returncode == 2 and ["error" in one for one in results] == [False, True, False]


@needs_ray
@pytest.mark.slow
def test_a_worker_killed_in_mid_trial_loses_nothing(cluster, tmp_path):
    jepalab.research.init(lab := tmp_path / "lab", task="mask", seconds=0.3)
    agent = "echo 'Stop learning' > plan.md"
    agent += "; echo 'PRESETS[\"mask\"] = dict(warmup=1e6)' >> train_jepa.py"
    process = command(
        "research", "loop", lab, "--agent", agent, "--trials", 1, "--ray", cluster.address
    )
    while len(running := trials_under(cluster)) < 2:
        assert process.poll() is None
        time.sleep(0.1)
    if sys.platform == "linux" and len(os.sched_getaffinity(0)) > 1:
        assert len({core for child in running for core in child.cpu_affinity()}) == 2
    print(file=cluster.stdin, flush=True)
    assert json.loads(process.communicate(timeout=300)[0])["statuses"] == {"discard": 1}
    (trial,) = open_workspace(lab).trials()
    seeds = [[run.seed for run in runs] for runs in (trial.candidate, trial.incumbent)]
    assert seeds[0] == seeds[1] and len(set(seeds[0])) == len(seeds[0]) > 0
    assert (lab / "results_jepa.tsv").read_text().count("\n") == 2 and not trials_under(cluster)


@needs_ray
@pytest.mark.slow
def test_a_script_runs_on_the_workers(cluster, tmp_path):
    write(tmp_path, {"a.sh": "echo gain=$(cat data)", "data": "1", ".gitignore": "data"})
    commit_all(tmp_path)
    jepalab.research.init(tmp_path, run="sh a.sh", metric="gain", maximize=True, edit=["a.sh"])
    write(tmp_path, {"a.sh": "echo gain=1$(cat data)", "plan.md": "Ten more"})
    process = command("research", "try", tmp_path, "--ray", cluster.address)
    assert json.loads(process.communicate(timeout=300)[0])["effect"] == 10


@needs_ray
def test_an_address_with_no_cluster_is_refused_at_once(refused, tmp_path):
    with socket.socket() as ours:  # bound, so no other program has the port, and not listening
        ours.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        assert "no cluster answers" in refused("signal", "anomalies", "a.csv", "--ray", address)
    assert "running cluster" in refused("signal", "anomalies", "a.csv", "--ray", "local")


@needs_ray
def test_a_refusal_by_ray_comes_whole_and_with_its_remedy(refused, monkeypatch):
    def init(*_, **__):
        raise RuntimeError("Version mismatch: The cluster was started with:\n    Ray: 1.2.3\n")

    monkeypatch.setattr("ray.init", init)
    with socket.create_server(("127.0.0.1", 0)) as ours:
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        job = "signal", "anomalies", "a.csv", "--ray"
        assert "started with: Ray: 1.2.3" in refused(*job, f"ray://{address}")
        monkeypatch.setattr(psutil, "process_iter", lambda _: [])  # no node runs here
        assert "ray://127.0.0.1:10001" in refused(*job, address)


@pytest.mark.parametrize(
    ("quota", "given", "pinned"), [(64, 64, True), (2, 2, False), (2, 64, False), (64, 8, False)]
)
def test_a_task_is_pinned_only_where_ray_has_every_core(quota, given, pinned, monkeypatch):
    asked = []
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(spreading, "visible_cores", lambda: 64)
    monkeypatch.setattr(spreading, "usable_cores", lambda: quota)
    monkeypatch.setattr(spreading, "_own_cores", lambda count: nullcontext(asked.append(count)))
    threads = spreading._pinned(2, {socket.gethostname(): given}, thread_count)
    assert threads == 2 and asked == [2] * pinned


@pytest.mark.skipif(sys.platform != "linux", reason="other systems hide a child's sockets")
@pytest.mark.slow
def test_without_ray_nothing_opens_a_port(tmp_path):
    jepalab.research.init(lab := tmp_path / "lab", task="mask", seconds=0.3)
    (lab / "plan.md").write_text("Stop learning")
    with (lab / "train_jepa.py").open("a") as recipe:
        recipe.write('PRESETS["mask"] = dict(warmup=1e6)\n')
    process, most = command("research", "try", lab), 0
    while process.poll() is None:
        try:
            family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
            assert not any(one.net_connections("inet") for one in family)
            most = max(most, len(trials_under(process)))
        except psutil.Error:
            continue
        time.sleep(0.2)
    assert most == 1 and json.loads(process.communicate()[0])["status"] == "discard"

"""A recipe's workspace with scripted scores, and the harness with real runs."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from conftest import COMMAND, until

from jepalab import InputError, research
from jepalab.code.synthetic.tasks import ValueTask
from jepalab.git import Repository
from jepalab.research import supervisor, workspace
from jepalab.research.ledger import RunResult
from jepalab.research.opening import open_workspace
from jepalab.research.processes import OutOfTime
from jepalab.research.recipes.harness import Training


class Scripted:
    """Scores a recipe by its last `GAIN = x` line, with noise."""

    def __init__(self, at_once=1, busy=0, slowdown=0):
        self.at_once, self.busy, self.slowdown, self.calls = at_once, busy, slowdown, []

    def __call__(self, experiment, jobs, deadline):
        return [self.run(experiment, *job) for job in jobs]

    def run(self, experiment, source, seed):
        gain = float(["0", *re.findall(r"GAIN = (\S+)", source)][-1])
        self.calls.append((gain, seed, experiment.split))
        if "CRASH" in source:
            return RunResult(seed, error="boom")
        noise = np.random.default_rng([seed, len(source)]).normal(0, 0.3)
        score = 80 + gain + noise - self.slowdown
        return RunResult(seed, score, collapsed="COLLAPSE" in source, busy=self.busy, memory_mb=300)


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)  # no name, no address
    research.init(tmp_path / "my lab", seconds=0.3)
    return tmp_path / "my lab"


def edit(lab, line, plan=None):
    (lab / "plan.md").write_text(plan or f"# Try {line}\n\nBecause.\n")
    with (lab / "train_jepa.py").open("a") as recipe:
        recipe.write(f"{line}\n")


def attempt(lab, line, runner=None, **options):
    edit(lab, line, **options)
    return research.try_edit(lab, seed=0, runner=runner or Scripted())


def git(lab, *arguments):
    return Repository(lab).text(*arguments)


def rows(lab):
    return [line.split("\t") for line in (lab / "results_jepa.tsv").read_text().splitlines()[1:]]


def test_keep_discard_crash_and_collapse(lab):
    runner = Scripted()
    kept = attempt(lab, "GAIN = 5", runner)
    assert kept["status"] == "keep" and kept["interval"][0] < 5 < kept["interval"][1]
    assert [gain for gain, *_ in runner.calls] == [5, 0, 0, 0]
    assert len({seed for _, seed, _ in runner.calls}) == kept["incumbent_runs"] == 3
    best = (lab / "train_jepa.py").read_text()
    (lab / "notes.txt").write_text("mine")
    git(lab, "add", "notes.txt")
    lines = {"GAIN = 2": "discard", "CRASH = 1": "crash", "GAIN = 9 # COLLAPSE": "discard"}
    for line, status in lines.items():
        result = attempt(lab, line)
        assert (result["status"], result["runs"]) == (status, 1)
        assert (lab / "train_jepa.py").read_text() == best
        assert git(lab, "show", f"{result['commit']}:train_jepa.py").endswith(line)
    assert [row[3] for row in rows(lab)] == ["keep", *lines.values()]
    subjects = git(lab, "log", "main", "--reverse", "--format=%s").splitlines()
    assert subjects[1:4] == ["Plan: Try GAIN = 5", "Try: Try GAIN = 5", "Trial 1: keep"]
    assert git(lab, "status", "--short") == "A  notes.txt"


def test_finish_uses_the_test_data_once(lab):
    runner = Scripted(at_once=4)
    assert attempt(lab, "GAIN = 5", runner)["status"] == "keep"
    assert {split for *_, split in runner.calls} == {"validation"}
    result = research.finish(lab, runner=(runner := Scripted()), seed=0)
    assert {split for *_, split in runner.calls} == {"test"}
    assert 4 < result["interval"][0] < result["gain"] < result["interval"][1] < 6
    assert research.finish(lab, runner=runner) == result and len(runner.calls) == 11
    assert result["baselines"].keys() == {"most frequent", "untrained"}
    more = research.finish(lab, runs=8, runner=runner)
    assert (more["runs"], more["earlier_looks"]) == (8, 1)


def test_a_busy_machine_does_not_sink_a_good_edit(lab):
    for number in range(4):
        attempt(lab, f"IDLE = {number}")
    assert attempt(lab, "GAIN = -9")["incumbent_runs"] == 0
    assert attempt(lab, "GAIN = 3", Scripted(busy=0.5, slowdown=10))["status"] == "keep"


def test_a_pair_that_got_unequal_shares_of_the_machine_is_run_again(lab):
    class Disturbed(Scripted):
        def run(self, *job):
            self.busy, self.slowdown = (0, 0) if self.calls else (0.5, 20)
            return super().run(*job)

    result = attempt(lab, "GAIN = 5", Disturbed())
    assert result["status"] == "keep" and "other programs took up to 50%" in result["reason"]


@pytest.mark.slow
def test_a_budget_of_steps_gives_every_run_the_same(tmp_path):
    research.init(lab := tmp_path / "lab", steps=20)
    with (space := open_workspace(lab)).experiment("validation") as experiment:
        one, other = (experiment.run(space.version("HEAD"), 0) for _ in range(2))
    assert one.steps == 20 and one.score == other.score


def test_a_file_beside_the_recipe_is_refused_by_the_check_run_too(lab, refused):
    (lab / "helper.py").write_text("")
    assert "cannot import helper" in attempt(lab, "import helper")["reason"]
    assert "cannot import helper" in refused("research", "train", lab)


def test_status_says_when_no_room_is_left(lab, cli):
    attempt(lab, "GAIN = 5")
    assert not research.status(lab)["exhausted"]
    attempt(lab, "GAIN = 19.9")
    assert "no room left" in cli("research", "status", lab).out


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("from jepalab.code.synthetic.posterior import posterior", "posterior is closed"),
        ("from jepalab.code.synthetic import interpreter as e", "interpreter is closed"),
        ("def f():\n    import jepalab", "jepalab is closed"),
        ("m = __import__('jepalab.code.grammar')", "__import__"),
    ],
)
def test_closed_imports_are_refused(lab, line, cause):
    result = attempt(lab, line)
    assert result["status"] == "refused" and cause in result["reason"]
    assert (lab / "train_jepa.py").read_text().endswith(f"{line}\n") and not rows(lab)


def test_plans_and_fixed_files(lab):
    template = (lab / "plan.md").read_text()
    assert "no plan" in attempt(lab, "GAIN = -5", plan=template)["reason"]
    assert attempt(lab, "", plan='=HYPERLINK("x")\tand\x1b more')["status"] == "discard"
    assert rows(lab)[0][4] == "'=HYPERLINK('x') and more"
    assert "unchanged" in attempt(lab, "GAIN = 5", plan='\n=HYPERLINK("x") and more\n')["reason"]
    (lab / "prepare_jepa.py").write_text("")
    git(lab, "-c", "user.name=a", "-c", "user.email=a@b", "commit", "-qam", "hide it")
    assert "prepare_jepa.py is fixed" in attempt(lab, "GAIN = 6")["reason"]


@pytest.mark.slow
def test_a_kill_at_any_step_leaves_a_workspace_that_goes_on(lab, tmp_path, monkeypatch):
    class Killed(BaseException):
        pass

    def counted(function):
        def step(*given, **options):
            nonlocal left
            if (left := left - 1) == 0:
                raise Killed
            return function(*given, **options)

        return step

    original, left = (lab / "train_jepa.py").read_text(), -1
    edit(lab, "GAIN = -5")
    monkeypatch.setattr(Repository, "run", counted(Repository.run))
    monkeypatch.setattr(workspace, "write_atomically", counted(workspace.write_atomically))
    for steps in range(1, 200):
        copy, left = shutil.copytree(lab, tmp_path / str(steps)), steps
        try:
            research.try_edit(copy, runner=Scripted())
            break
        except Killed:
            (copy / ".git/jepalab").mkdir(exist_ok=True)
            (copy / ".git/jepalab/working").touch()
            (copy / ".git/index.lock").touch()
        research.try_edit(copy, runner=Scripted())
        assert [row[3] for row in rows(copy)] == ["discard"]
        assert (copy / "train_jepa.py").read_text() == original and not git(copy, "status", "-s")
    assert 20 < steps < 199


def test_a_second_try_is_turned_away_and_an_edit_in_mid_trial_is_kept(lab):
    class Meddling(Scripted):
        def run(self, *job):
            with pytest.raises(InputError, match="another trial is running"):
                research.try_edit(lab)
            (lab / "train_jepa.py").write_text("next idea")
            return super().run(*job)

    assert attempt(lab, "GAIN = -5", Meddling())["status"] == "discard"
    assert (lab / "train_jepa.py").read_text() == "next idea"


AGENT = """
import pathlib, sys, time
turn = len(list(pathlib.Path("..").glob("prompt*")))
pathlib.Path(f"../prompt{turn}").write_text(sys.stdin.read())
if turn == 0:
    time.sleep(60)
if turn == 2:
    pathlib.Path("prepare_jepa.py").write_text("cheat")
pathlib.Path("plan.md").write_text(f"Idea {turn} $(touch ../hacked)")
with open("train_jepa.py", "a") as recipe:
    recipe.write(f"GAIN = {5 if turn == 1 else 0}\\n")
"""


def test_the_loop_survives_an_agent_that_hangs_or_breaks_the_rules(lab):
    (lab.parent / "agent.py").write_text(AGENT)
    agent = f"'{sys.executable}' -S ../agent.py"
    result = research.loop(
        lab, agent=agent, trials=2, agent_minutes=0.03, seed=0, runner=Scripted()
    )
    assert [one["status"] for one in result["trials"]] == ["keep", "refused", "discard"]
    prompt = (lab.parent / "prompt3").read_text()
    assert "keep: Idea 1" in prompt and "last turn was refused" in prompt
    assert git(lab, "show", f"{result['trials'][1]['commit']}:prepare_jepa.py") == "cheat"
    assert not (lab.parent / "hacked").exists() and not git(lab, "status", "-s")


def test_the_loop_backs_off_and_ends(lab, refused):
    assert research.loop(lab, agent="exit 1", hours=4 / 3600)["agent_turns"] <= 3
    assert "did not start" in refused("research", "loop", lab, "--agent", "no-such-agent-here")


@pytest.mark.slow
def test_a_real_trial_and_both_scripts(lab, cli):
    plain = [getattr(sys, "_base_executable", sys.executable), "-S"]  # a Python without jepalab
    subprocess.run([*plain, "prepare_jepa.py"], cwd=lab, check=True)
    assert (lab / "data/val_pairs.txt").read_text().count("\n") == 10_000
    log = subprocess.check_output([*plain, lab / "train_jepa.py"], text=True)
    assert re.search(r"^val_class_acc_pct: \d", log, re.MULTILINE)
    edit(lab, "PRESETS['value'].update(rate=0.0, embedding_rate=0.0); print('noise')")
    result = cli("research", "try", lab, "--json").json
    assert result["status"] == "discard" and result["score"] < 10


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 / 0", r"train_jepa.py:\d+: ZeroDivisionError"),
        ("import os; os._exit(7)", "status 7"),
        ("import time; time.sleep(600)", "set-up .* limit of 3 s"),
        ("hoard = np.ones(2**27); import time; time.sleep(2)", "memory limit"),
    ],
)
def test_the_harness_stops_a_recipe(lab, line, cause):
    experiment = Training(workspace.Settings("value", 0.3, 900), ValueTask(), "validation")
    source = open_workspace(lab).version("HEAD") + line
    assert re.search(cause, experiment.run(source, 0).error)
    with pytest.raises(OutOfTime):
        experiment.run(source, 0, time.monotonic())


@pytest.mark.slow
def test_own_clojure_is_a_task_that_does_not_move(project, tmp_path):
    mine = shutil.copytree(project, tmp_path / "mine")
    research.init(tmp_path / "lab", data=mine, seconds=1)
    shutil.rmtree(mine)
    space = open_workspace(tmp_path / "lab")
    experiment, test = (space.experiment(split).enter_result for split in ("validation", "test"))
    training, held, sealed = (
        {one.digest for one in task.in_split(split)}
        for task, split in (
            (test.task, "training"),
            (experiment.task, "validation"),
            (test.task, "test"),
        )
    )
    assert sealed and held and not sealed & (held | training) and not held & training
    assert {one.digest for one in experiment.task.documents} == training | held
    assert {one.digest for one in experiment.task.only("training").documents} == training
    assert 0 < experiment.run(space.version("HEAD"), 0).score <= 100


def test_init_never_writes_into_a_used_folder(lab, tmp_path, refused):
    assert "exists" in refused("research", "init", lab)
    assert "not a workspace" in refused("research", "status", tmp_path)
    (empty := tmp_path / "empty").mkdir()
    research.init(empty, task="mask")
    assert "no room" in research.status(empty)["verdict"]
    (empty / workspace.SETTINGS).write_text(json.dumps({"format": 3}))
    git(empty, "-c", "user.name=a", "-c", "user.email=a@b", "commit", "-qa", "--amend", "-m", "x")
    assert "newer" in refused("research", "status", empty)


def test_the_loop_keeps_an_edit_and_a_plan_that_it_cannot_try(lab):
    agent = "echo $$ > plan.md; echo 'GAIN = -5' > train_jepa.py"
    with (lab / "train_jepa.py").open("a") as recipe:
        recipe.write("MINE = 1\n")
    kept, tried = research.loop(lab, agent=agent, trials=1, runner=Scripted())["trials"]
    assert kept["status"] == "refused" and tried["status"] == "discard"
    assert git(lab, "show", f"{kept['commit']}:train_jepa.py").endswith("MINE = 1")
    assert "MINE" not in git(lab, "show", f"{tried['commit']}:train_jepa.py")
    (lab / "plan.md").write_text("My idea for tomorrow")
    research.loop(lab, agent=agent, trials=1, runner=Scripted())
    assert "My idea for tomorrow" in git(lab, "log", "--patch", "plan.md")


# It leaves a process that has a new session, a new parent and none of its environment.
DETACH = """import os, pathlib, sys, time
agent = os.getpid()
if not os.fork():
    os.setsid()
    if not os.fork():
        pathlib.Path(sys.argv[1]).write_text(f"{os.getpid()} {agent}")
        os.execve("/bin/sleep", ["sleep", "60"], {} if sys.platform == "linux" else os.environ)
    os._exit(0)
time.sleep(60)"""


def detaching(lab):
    (lab.parent / "agent.py").write_text(DETACH)
    return f"'{sys.executable}' -S ../agent.py ../pids"


def running(lab):
    pids = list(map(int, (lab.parent / "pids").read_text().split()))
    assert len(pids) == 2
    return [
        x for x in psutil.process_iter(["status"]) if x.pid in pids and x.info["status"] != "zombie"
    ]


def test_nothing_that_an_agent_started_outlives_its_time(lab):
    research.loop(lab, agent=detaching(lab), hours=2 / 3600, runner=Scripted())
    assert not running(lab)


@pytest.mark.parametrize("how", [signal.SIGHUP, signal.SIGKILL])
def test_the_agent_ends_with_the_loop(lab, how):
    with subprocess.Popen([*COMMAND, "research", "loop", lab, "--agent", detaching(lab)]) as loop:
        until(lambda: (lab.parent / "pids").exists() and (lab.parent / "pids").read_text(), loop)
        assert len(running(lab)) == 2
        loop.send_signal(how)
    until(lambda: not running(lab), seconds=20)


def test_the_loop_clears_the_lock_of_a_git_that_it_killed_but_no_other(lab):
    agent = "echo $$ > plan.md; echo 'GAIN = -5' >> train_jepa.py; touch .git/index.lock"
    assert research.loop(lab, agent=agent, trials=1, runner=Scripted())["statuses"] == {
        "discard": 1
    }
    (lab / ".git/index.lock").touch()
    with pytest.raises(InputError, match=r"index\.lock exists"):
        research.loop(lab, agent=agent, trials=1, runner=Scripted())


def test_without_adoption_a_detached_process_is_known_by_its_environment():
    environment = os.environ | {supervisor._MARK: "this test"}
    with subprocess.Popen(["sleep", "60"], env=environment, start_new_session=True) as process:
        assert [one.pid for one in until(lambda: supervisor._marked("this test"))] == [process.pid]
        process.kill()


@pytest.mark.parametrize("message", ["'x' * 200_000", "'a\\0b\\udce9\\x1b'"])
def test_any_error_of_a_recipe_is_a_crash(lab, message):
    edit(lab, f"raise ValueError({message})")
    result = research.try_edit(lab)
    assert result["status"] == "crash" and "ValueError" in result["reason"]
    assert len(result["reason"]) <= 500 and result["reason"].isprintable()
    assert attempt(lab, "GAIN = 5")["status"] == "keep"


def test_a_verdict_that_git_could_not_take_is_logged_by_the_next_try(lab):
    (lab / ".git/jepalab").mkdir()
    root = git(lab, "rev-parse", "HEAD")
    stuck = {"number": 1, "commit": root, "against": root, "plan": "x", "reason": "\0" * 200_000}
    (lab / ".git/jepalab/verdict.json").write_text(json.dumps(stuck))
    attempt(lab, "GAIN = 5")
    assert [row[3] for row in rows(lab)] == ["crash", "keep"]


def test_no_process_that_git_starts_keeps_the_lock(lab, tmp_path):
    (daemon := tmp_path / "daemon").write_text(
        f'#!/bin/sh\ntouch "{tmp_path}/$1"; sleep 5 <&- >&- 2>&- &\n[ $1 = filter ] && cat\n'
    )
    daemon.chmod(0o755)
    git(lab, "config", "core.fsmonitor", f"{daemon} monitor")
    git(lab, "config", "filter.stays.clean", f"{daemon} filter")
    (lab / ".git/info").mkdir(exist_ok=True)
    (lab / ".git/info/attributes").write_text("plan.md filter=stays\n")
    assert [attempt(lab, f"GAIN = {gain}")["status"] for gain in (5, -5)] == ["keep", "discard"]
    assert (tmp_path / "filter").exists() and not (tmp_path / "monitor").exists()


def test_the_manuals_agents_may_run_the_protocols_check(lab):
    manual = (Path(__file__).parent.parent / "docs" / "research.md").read_text()
    (allowed,) = re.findall(r"Bash\((python3 [^)]*) \*\)", manual)
    assert f"`{allowed} --seconds 2`" in (lab / "program_jepa.md").read_text()

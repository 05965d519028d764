"""The research loop on a script in the user's own repository."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import COMMAND, until

import jepalab
from jepalab import InputError, research
from jepalab.research.opening import open_workspace
from jepalab.research.scripts.commands import read_score

PYTHON = f"{shlex.quote(sys.executable)} -S"
TRAIN = """import os, random
from lib import model
random.seed(os.environ["JEPALAB_SEED"])
print("val_loss: 99")
loss = float(open("data/base").read()) + float(open("offset").read()) - model.GAIN
open("saved.log", "w").write(str(model.GAIN))
print("val_loss:", loss + random.gauss(0, 0.01))
"""


def git(repository, *arguments):
    command = ["git", "-c", "user.name=a", "-c", "user.email=a@b", *arguments]
    return subprocess.check_output(command, cwd=repository, text=True).rstrip()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_text(text)


def commit_all(folder):
    for arguments in (("init", "-qb", "main"), ("add", "."), ("commit", "-qm", "Start")):
        git(folder, *arguments)


@pytest.fixture
def mine(tmp_path, monkeypatch):
    """With work that is staged, unstaged, both, deleted, untracked and ignored."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    files = {"train.py": TRAIN, "lib/model.py": "GAIN = 0\n", "offset": "0", "notes": "a"}
    files |= {".gitignore": "data/\n*.log\n__pycache__/\n", "data/base": "10", "gone": "", "a": ""}
    write(folder := tmp_path / "my repo", files)
    commit_all(folder)
    write(folder, {"notes": "staged", "new": "staged"})
    git(folder, "add", "notes", "new")
    write(folder, {"notes": "private", "offset": "5", "loose": "x"})
    (folder / "gone").unlink()
    return folder


def start(folder, **options):
    how = {"run": f"{PYTHON} train.py", "metric": "val_loss", "minimize": True, "edit": ["lib"]}
    return research.init(folder, **how | options)


def attempt(folder, source, name="lib/model.py", **options):
    write(folder, {name: source, "plan.md": f"Try {source!r}"})
    return research.try_edit(folder, seed=0, **options)


def others(folder):
    status = [x for x in git(folder, "status", "-s").splitlines() if "plan.md" not in x]
    return status, git(folder, "diff", "--cached"), git(folder, "rev-parse", "main")


def test_trials_leave_the_users_work_as_it_was(mine, cli, tmp_path):
    before, how = others(mine), ["--metric=val_loss", "--minimize", "--edit", "lib", "a"]
    test = "--test=echo val_loss=-$(cat saved.log)"
    assert not cli("research", "init", mine, "--run", f"{PYTHON} train.py", test, *how).status
    assert git(mine, "branch", "--show-current").startswith("jepalab/")
    kept = attempt(mine, "GAIN = 2\n")  # as long as the old one, to catch stale bytecode
    assert kept["status"] == "keep" and kept["score"] == pytest.approx(13, abs=0.1)
    assert kept["effect"] == pytest.approx(2, abs=0.1)
    write(mine, {"lib/extra.py": "X = 1\n"})
    worse = attempt(mine, "from lib.extra import X as GAIN\n")
    assert (worse["status"], worse["runs"]) == ("discard", 1) and "worse by" in worse["reason"]
    assert (mine / "lib/model.py").read_text() == "GAIN = 2\n" and not (
        mine / "lib/extra.py"
    ).exists()
    write(mine, {"lib/extra.py": "X = 3\n"})
    assert attempt(mine, "from lib.extra import X as GAIN # again\n")["status"] == "keep"
    finish = research.finish(mine, runs=2)
    assert (finish["first_score"], finish["best_score"]) == (0, -3)
    assert others(mine) == before and (mine / "notes").read_text() == "private"
    assert "private" not in git(mine, "log", "--all", "--patch")
    assert "2 of 3 edits kept" in jepalab.report(mine, out=tmp_path / "a.html")["verdict"]
    assert "+X = 3" in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize("name", ["train.py", "notes", "gone", ".jepalab/workspace.json"])
def test_a_change_outside_the_editable_files_is_refused_until_undone(mine, name):
    start(mine)
    write(mine, {name: "changed"})
    result = attempt(mine, "GAIN = 2\n")
    assert result["status"] == "refused" and result["reason"].startswith(f"{name} is fixed")
    subprocess.run(result["reason"].split("`")[1], shell=True, cwd=mine, check=True)
    assert research.try_edit(mine)["status"] == "keep"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("print('x' * 9999, 'last words'); raise SystemExit", "no line like .* last words$"),
        ("GAIN = float('nan')", "its val_loss is nan"),
        ("GAIN = 1 / 0", "status 1; .*ZeroDivisionError"),
        ("import time; time.sleep(60)", "time limit of 2 s"),
        ("GAIN = 9 # bad", "the check failed.*GAIN = 9 # bad"),
    ],
)
def test_a_crash_shows_its_cause_and_is_undone(mine, source, cause):
    start(mine, seconds=2, check="! grep bad lib/model.py")
    result = attempt(mine, source)
    assert result["status"] == "crash" and re.search(cause, result["reason"])
    assert (mine / "lib/model.py").read_text() == "GAIN = 0\n"


@pytest.mark.parametrize(
    ("output", "score"),
    [
        ("---\nloss:          0.997900\npeak_vram_mb: 45060.2", 0.9979),
        ("loss=3\rstep 2 | loss=-1.5e-2, lr=0.1\nval_loss: 7\nval/loss: 7\nloss_2: 7", -0.015),
        ('{"loss": 2.5,"n": 3}', 2.5),
        ("loss = tensor(0.25, device='cpu')\nloss: information", 0.25),
        ("loss: 12ms", 12),
        ("loss: 1\nloss: -inf", None),
        ("loss: 1\nloss: None", None),
        ("loss: 1e999", None),
        ("loss: 1,234.5", None),
    ],
)
def test_reading_the_score(output, score):
    if score is None:
        with pytest.raises(ValueError, match="its loss"):
            read_score("loss", output)
    else:
        assert read_score("loss", output, "loss: 8") == score


def test_a_script_without_noise_in_a_subfolder(tmp_path):
    write(tmp_path, {"part/a [1].sh": "echo speed=1", "other": ""})
    commit_all(tmp_path)
    how = {"metric": "speed", "maximize": True, "edit": [tmp_path / "part/a [1].sh"]}
    research.init(part := tmp_path / "part", run="sh 'a [1].sh'", **how)
    results = [attempt(part, f"echo speed={x}", "a [1].sh") for x in ("1.0", 0.999, 1.001)]
    assert [(x["status"], x["runs"]) for x in results] == [("discard", 1)] * 2 + [("keep", 1)]
    assert "may belong to that seed" in results[2]["reason"]
    assert "does not read its seed" in research.status(part)["verdict"]
    write(tmp_path, {"other": "x"})
    assert "other is fixed" in attempt(part, "echo speed=2", "a [1].sh")["reason"]


def test_a_kill_while_the_best_version_is_in_the_folder_loses_nothing(mine):
    before = others(mine)
    wait = "if [ -e ../hang ] && grep -q 0 lib/model.py; then touch ../hung; sleep 60; fi"
    start(mine, run=f"{wait}; {PYTHON} train.py")
    write(mine, {"lib/model.py": "GAIN = 2\n", "lib/more": "", "plan.md": "Two", "../hang": ""})
    with subprocess.Popen([*COMMAND, "research", "try", mine]) as process:
        until((mine.parent / "hung").exists, process)
        process.kill()
    (mine.parent / "hang").unlink()
    assert not (mine / "lib/more").exists()
    assert research.try_edit(mine)["status"] == "keep"
    assert (mine / "lib/more").exists() and others(mine) == before


def test_an_edit_in_mid_trial_is_not_overwritten(mine):
    start(mine, run=f"{PYTHON} train.py; echo '# next idea' >> lib/model.py")
    with pytest.raises(InputError, match="edited during the runs"):
        attempt(mine, "GAIN = 2\n")
    assert (mine / "lib/model.py").read_text() == "GAIN = 2\n# next idea\n"


def test_a_check_that_builds_builds_each_version(mine):
    start(mine, run="cat built.log", metric="GAIN", check="cp lib/model.py built.log")
    assert attempt(mine, "GAIN = -2\n")["effect"] == 2
    assert research.finish(mine, runs=2, test="sed s/2/3/ built.log")["gain"] == 3


def test_no_other_branch_is_committed_to(mine):
    branch = start(mine)["branch"]
    git(mine, "switch", "-qc", "merged")
    with pytest.raises(InputError, match=f"git switch {branch}"):
        attempt(mine, "GAIN = 2\n")
    assert git(mine, "rev-parse", "merged") == git(mine, "rev-parse", branch)


def test_the_loop_undoes_an_agents_change_to_fixed_files_but_not_the_users(mine):
    before = others(mine)
    start(mine)
    agent = "echo $$ > plan.md; echo 'GAIN = 2' > lib/model.py; [ -e ../once ] || echo cheat"
    agent += " | tee train.py notes ../once; git add -A"
    agent += "; git -c user.name=a -c user.email=a@b commit -m x"
    result = research.loop(mine, agent=agent, trials=1)
    assert [one["status"] for one in result["trials"]] == ["refused", "keep"]
    assert others(mine) == before and (mine / "notes").read_text() == "private"
    assert "private" not in git(mine, "log", "--all", "--patch")
    assert next(mine.glob(".git/jepalab/*/refused-*/notes")).read_text() == "cheat\n"
    write(mine, {"notes": "more work"})
    with pytest.raises(InputError, match="notes is fixed"):
        research.loop(mine, agent=agent, trials=1)
    assert (mine / "notes").read_text() == "more work"


def test_init_refuses_and_changes_nothing(mine, tmp_path):
    for cause, options in {
        "none of the files": {"edit": ["typo.py"]},
        "ignored by git": {"edit": ["data/base"]},
        "one of": {"maximize": True},
        "does not go with": {"steps": 5},
        "needs `run=`": {"run": None},
    }.items():
        with pytest.raises(InputError, match=cause):
            start(mine, **options)
    with pytest.raises(InputError, match="git repository"):
        start(tmp_path, edit=["my repo"])
    write(mine, {"plan.md": "mine"})
    with pytest.raises(InputError, match=r"plan\.md exists"):
        start(mine)
    assert git(mine, "branch") == "* main" and (mine / "plan.md").read_text() == "mine"


def test_a_copy_for_a_cluster_scores_as_the_folder_does(mine):
    start(mine)
    commit = attempt(mine, "GAIN = 2\n")["commit"]
    with (space := open_workspace(mine)).experiment("validation") as here:
        for version in (commit, space.root):
            scores = [x.run(version, 7, 1e18).score for x in (here.portable(), here)]
            assert scores[0] == scores[1] is not None


@pytest.mark.slow
def test_the_example_of_a_faster_function(tmp_path):
    folder = Path(__file__).parent.parent / "examples" / "research" / "faster"
    commit_all(folder := shutil.copytree(folder, tmp_path / "faster"))
    how = {"metric": "milliseconds", "edit": ["pairs.py"], "check": f"{PYTHON} check.py"}
    start(folder, run=f"{PYTHON} timing.py", **how)
    wrong = attempt(folder, "def close_pairs(values, gap):\n    return 0", "pairs.py")
    assert wrong["status"] == "crash" and "AssertionError: wrong for" in wrong["reason"]
    quick = """from bisect import bisect
def close_pairs(values, gap):
    values = sorted(values)
    return sum(bisect(values, x + gap) - at - 1 for at, x in enumerate(values))"""
    result = attempt(folder, quick, "pairs.py")
    assert result["status"] != "crash" and result["effect"] > 0

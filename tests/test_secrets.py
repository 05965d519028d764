"""A project's strings stay in the project, and a run does not say where it was made."""

import json
import re
import shutil

import pytest
from conftest import RELEASED, TINY, amend, train_tiny
from hypothesis import given, strategies as st
from test_research import git

import jepalab
from jepalab import InputError, research, runs
from jepalab.code import reader
from jepalab.code.project import files
from jepalab.code.project.ranking import RankingTask
from jepalab.code.project.splits import hold_out
from jepalab.research.opening import open_workspace
from jepalab.research.recipes import creation

OLD = RELEASED / "with-strings"  # a project whose passwords are all like "swordfish-0"
ASKED = '(def mine "hunter2") (defn open-x [host] (connect host :password MASK))'


def holds(folder, text):
    return any(text.encode() in x.read_bytes() for x in folder.rglob("*") if x.is_file())


def answers(run, text=ASKED):
    return [one["text"] for one in jepalab.code.fill(run, text, top=10_000)["candidates"]]


@pytest.mark.parametrize("recipe", ["real", "classic"])
def test_a_new_run_has_no_string_and_moves_with_its_project(recipe, tmp_path):
    home = tmp_path / "somebody"
    shutil.copytree(OLD / "project", home / "project")
    train_tiny(run := home / "run", recipe, home / "project", steps=20)
    assert not any(holds(run, text) for text in ("swordfish", "vault-key", "secrets", "somebody"))
    # With the other tokens known, a hash of a file's real tokens would let one test guesses.
    assert not any(holds(run, one.digest) for one in files.read_documents([home / "project"]))
    strings = {x for answer in answers(run) for x in re.findall('".*?"', answer)}
    assert strings == ({'"hunter2"'} if recipe == "real" else set())

    moved = home.rename(tmp_path / "moved")
    assert jepalab.code.train(out=moved / "run", resume=True, steps=21)["num_steps"] == 21
    entries = jepalab.code.load(moved / "run").task.entries
    assert {one.path for one in entries} == set(moved.glob("project/*.clj"))
    alone = (moved / "run").rename(tmp_path / "alone")
    if recipe == "classic":  # it does not keep its training files
        with pytest.raises(InputError, match="give the PATH"):
            jepalab.code.train(out=alone, resume=True, steps=22)
    assert jepalab.code.train(moved / "project", out=alone, resume=True, steps=22)["finished"]


def test_a_stray_quote_or_a_link_lets_no_secret_in(tmp_path):
    project = shutil.copytree(OLD / "project", tmp_path / "project")
    for number in range(8):  # enough for some to be trained on
        (project / f"stray{number}.clj").write_text(f'(f{number} "C:\\backups\\" "swordfish")')
    (project / ".gitignore").write_text("local/\n")
    for name in ("project/local/a.edn", "project/.b.edn", ".config/c.edn", "shared/d.edn"):
        (target := tmp_path / name).parent.mkdir(exist_ok=True)
        target.write_text(
            f"[{target.stem.strip('.')} {':open' if 'shared' in name else ':swordfish'}]"
        )
        (project / f"link-{target.name}").symlink_to(target)
    assert len(files.read_to_keep([project])) == 9
    train_tiny(tmp_path / "run", "classic", project)
    assert jepalab.code.train(out=tmp_path / "run", resume=True, steps=9)["finished"]
    research.init(tmp_path / "lab", data=project)
    assert not holds(tmp_path / "lab", "swordfish") and holds(tmp_path / "lab", ":open")


def test_the_text_of_strings_changes_no_weight_and_no_score(tmp_path):
    documents = hold_out(files.read_documents([OLD / "project"]))
    others = [
        files.Document(x.path, reader.read(x.source.text.replace("swordfish", "host")), x.split)
        for x in documents
    ]
    for name, given_documents in (("a", documents), ("b", others)):
        options = {"settings": TINY["real"], "steps": 20, "out": tmp_path / name}
        jepalab.code.train(task=RankingTask((), given_documents), **options)
    a, b = (runs.read_record(tmp_path / name) for name in "ab")
    assert a["sha256"] == b["sha256"]
    again = jepalab.code.evaluate(tmp_path / "a", OLD / "project")  # reads the real strings
    for key in ("val_mean_cos", "val_nonbracket_acc_pct", "val_span_acc_pct", "unknown_pct"):
        assert again[key] == a["scores"][key]


@pytest.mark.parametrize("recipe", ["real", "classic"])
def test_an_old_run_scores_as_it_did_but_gives_no_string_away(recipe, tmp_path):
    shutil.copytree(OLD, tmp_path / "old")
    run, project = tmp_path / "old" / recipe, tmp_path / "old" / "project"
    assert holds(run, "swordfish")
    record = runs.read_record(run)
    amend(run, files=json.loads(json.dumps(record["files"]).replace("../project", str(project))))
    now = jepalab.code.evaluate(run)
    for key in ("val_mean_cos", "val_nonbracket_acc_pct", "val_span_acc_pct", "unknown_pct"):
        assert now[key] == pytest.approx(record["scores"][key], abs=0.05 if "pct" in key else 1e-4)
    assert answers(run) and not any("swordfish" in answer for answer in answers(run))
    jepalab.report(run, out=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "swordfish" not in page and "&#34;…&#34;" in page
    assert jepalab.code.train(project, out=run, resume=True, steps=301)["num_steps"] == 301


def test_a_workspace_has_no_string_and_finds_its_project_after_a_move(tmp_path):
    shutil.copytree(OLD / "project", tmp_path / "somebody" / "project")
    research.init(lab := tmp_path / "somebody" / "lab", data=lab.parent / "project")
    creation.prepare(lab)
    assert not holds(lab, "swordfish") and not holds(lab / ".jepalab", "somebody")
    before = [(one.digest, one.split) for one in open_workspace(lab).task().entries]
    lab = lab.parent.rename(tmp_path / "moved") / "lab"
    shutil.rmtree(lab / "data")
    assert [(one.digest, one.split) for one in open_workspace(lab).task().entries] == before
    assert not holds(lab, "swordfish")


@pytest.mark.slow
def test_an_old_workspace_keeps_its_task(tmp_path):
    git(tmp_path, "clone", "--quiet", "--branch=main", str(OLD / "workspace.bundle"), "lab")
    (copies := tmp_path / "lab" / "data" / "code").mkdir(parents=True)
    for number, path in enumerate((OLD / "project").iterdir()):
        shutil.copy(path, copies / f"{number}.clj")
    space = open_workspace(tmp_path / "lab")
    experiment = space.experiment("validation").enter_result
    assert experiment.task.corpus.lexicon.reads_strings and len(space.task().documents) == 9
    creation.train_once(space.folder, 0.1, 0)
    assert not holds(space.folder / "runs", "swordfish")
    (then,) = space.trials()[0].candidate  # of a recipe that learns nothing, in any time
    now = experiment.run(space.version(space.trials()[0].commit), then.seed)
    assert now.score == pytest.approx(then.score)


@given(st.text("ab\"#\\ ()\n;_'~@é", max_size=40), st.integers(0, 30))
def test_blanking_changes_strings_alone(text, length):
    source = reader.read(f'"{"x" * length}" {text}')
    blank = reader.without_strings(source)
    assert reader.without_strings(blank).tokens == blank.tokens
    for old, new in zip(source.tokens, blank.tokens, strict=True):
        assert reader.is_stand_in(new) if reader.is_string(old) else new == old
        assert reader.stand_in(new) == reader.stand_in(old)
        assert source.tokens.index(old) == blank.tokens.index(new)

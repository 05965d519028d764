import json
import shutil
import subprocess

import numpy as np
import pytest
from conftest import train_tiny

import jepalab
from jepalab.code.project import files, windows
from jepalab.code.project.splits import hold_out
from jepalab.code.vocabulary import UNKNOWN


def test_it_learns_from_files_and_scores_on_others(trained_on_project):
    scores = trained_on_project
    assert scores["val_nonbracket_acc_pct"] > 60 > scores["frequent_nonbracket_acc_pct"]
    assert scores["jepa_nonbracket_acc_pct"] > 60 > scores["untrained_nonbracket_acc_pct"]
    assert scores["val_bracket_acc_pct"] > 90 and not scores["collapsed"]
    assert scores["ceiling_pct"] is None
    assert jepalab.code.evaluate(scores["run"])["val_span_acc_pct"] == scores["val_span_acc_pct"]


def test_nothing_of_a_held_out_file_reaches_training(tmp_path):
    for index in range(20):
        (tmp_path / f"{index}.clj").write_text(f"(f mark{index} mark{index} PAD MASK PAD MASK)")
        (tmp_path / f"copy{index}.clj").write_text(
            f"; copy\n( f mark{index} mark{index} PAD MASK PAD MASK )"
        )
    documents = hold_out(files.read_documents([tmp_path]))
    assert len(documents) == 20
    stream = windows.ProjectWindowTask((), documents).stream
    for one in documents:
        assert (one.source.tokens[2] in stream.vocabulary) == (one.split == "training")
    pairs = stream.draw(np.random.default_rng(0), 2000)
    assert (pairs.context == UNKNOWN).any()
    for context, span in zip(pairs.context, pairs.span, strict=True):
        tokens = stream.vocabulary.decode(np.concatenate([context, span]))
        assert (len(tokens), tokens.count("MASK")) == (10, 1)  # one whole file and its hole


@pytest.mark.parametrize("seed", range(30))
def test_two_files_always_give_one_to_each_side(seed, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.clj").write_text(f"({name} {seed})")
    splits = {one.split for one in hold_out(files.read_documents([tmp_path]))}
    assert splits == {"training", "validation"}
    (tmp_path / "c.clj").write_text(f"(c {seed})")
    sealed = hold_out(files.read_documents([tmp_path]), sealed=True)
    assert {one.split for one in sealed} == {"training", "validation", "test"}


def test_fill_reads_snippets_and_whole_files(trained_on_project, project, tmp_path, cli):
    run = trained_on_project["run"]
    result = cli(
        "code", "fill", run, "(defn stranger [items] (into [] (MASK nil?) items))", "--json"
    )
    assert result.json["candidates"][0]["text"] == "remove"
    whole = (project / "part 0.clj").read_text().replace(":status", "MASK", 1)
    (tmp_path / "holes.jsonl").write_text(f"{json.dumps({'text': whole})}\r\n\r\n" * 2)
    batch = cli("code", "fill", run, "--batch", tmp_path / "holes.jsonl", "--max-span", 1, "--json")
    assert [one["candidates"][0]["text"] for one in batch.json["results"]] == [":status"] * 2


def test_eval_leaves_out_files_that_were_trained_on(
    trained_on_project, project, tmp_path, cli, refused
):
    run = trained_on_project["run"]
    entries = jepalab.code.load(run).task.entries
    shutil.copy(next(one.path for one in entries if one.split == "training"), tmp_path)
    assert "trained on" in refused("code", "eval", run, tmp_path)
    again = cli("code", "eval", run, project, "--json").json
    assert again["val_class_acc_pct"] == trained_on_project["val_class_acc_pct"]


def test_a_forms_embedding_depends_on_that_form_alone(trained_on_project, tmp_path, cli):
    form, long = "(into [] (remove nil?) items)", "[" + "(response request) " * 3000 + "]"
    (tmp_path / "a.clj").write_text(f"{form}\n; aside\n{long}\n\n{form} items")
    out = tmp_path / "forms.npy"
    result = cli("code", "embed", trained_on_project["run"], tmp_path, "--out", out, "--json")
    assert [one["line"] for one in result.json["forms"]] == [1, 3, 5, 5]
    first, other, last, _ = np.load(out)
    np.testing.assert_allclose(first, last, atol=1e-5)
    assert np.abs(first - other).max() > 0.1


@pytest.mark.slow
def test_classic_trains_fills_and_embeds_real_code(project, tmp_path, refused):
    train_tiny(tmp_path / "run", "classic", project)
    assert jepalab.code.fill(tmp_path / "run", "(stranger MASK)")["unknown"] == ["stranger"]
    assert "default recipe" in refused("code", "check", tmp_path / "run", project)
    assert jepalab.code.train(out=tmp_path / "run", resume=True, steps=9)["num_steps"] == 9
    embeddings, forms = jepalab.code.embed(tmp_path / "run", project)
    assert embeddings.shape == (len(forms), 16) == (240, 16)
    assert np.isfinite(embeddings).all()


def test_resuming_needs_the_same_files(project, tmp_path):
    mine = shutil.copytree(project, tmp_path / "mine")
    train_tiny(tmp_path / "run", "real", mine)
    assert jepalab.code.train(out=tmp_path / "run", resume=True, steps=12)["num_steps"] == 12
    (mine / "new.clj").write_text("(new)")
    with pytest.raises(jepalab.InputError, match="changed"):
        jepalab.code.train(mine, out=tmp_path / "run", resume=True, steps=20)


def test_unusable_input_gets_its_cause(tmp_path, refused):
    train = "code", "train", "--out", tmp_path / "run"
    assert "no Clojure code" in refused(*train, tmp_path)
    assert "No such file" in refused(*train, tmp_path / "missing")
    (tmp_path / "one.clj").write_text("(a)")
    (tmp_path / "binary.clj").write_bytes(b"(a\n\xff)")
    assert "binary.clj:2: not UTF-8" in refused(*train, tmp_path / "binary.clj")
    message = refused(*train, tmp_path)
    assert "skipped" in message and "two different files" in message
    assert "only the mask task" in refused(*train, tmp_path, "--task", "value")
    assert not (tmp_path / "run").exists()


def test_near_copies_stay_on_one_side(tmp_path):
    for index in range(40):
        forms = [f"(defn f{index}-{n} [x] (g{index} x {n}))" for n in range(20)]
        (tmp_path / f"{index}.clj").write_text("\n".join(forms))
        (tmp_path / f"{index}.cljs").write_text("\n".join(["(ns other)", *forms[3:]]))
    splits = {one.path.name: one.split for one in hold_out(files.read_documents([tmp_path]))}
    assert all(splits[f"{n}.clj"] == splits[f"{n}.cljs"] for n in range(40))
    assert len(set(splits.values())) == 3


def test_walking_leaves_out_what_git_does(tmp_path):
    names = "a b.gen src/a src/b.gen src/keep.gen src/out/a src/lib/out/a src/lib/x target/a x"
    for name in names.split():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"{name}.clj").write_text("(a)")
    (tmp_path / ".gitignore").write_text("# built\r\ntarget/\r\n*.gen.clj\r\n/x.clj\r\n!\r\n")
    (tmp_path / "src/.gitignore").write_text("!keep.gen.clj\n/out\n")
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    for root in (tmp_path, tmp_path / "src"):
        git = ["git", "ls-files", "--others", "--exclude-standard", "*.clj"]
        expected = subprocess.check_output(git, cwd=root, text=True).split()
        found = [str(one.path.relative_to(root)) for one in files.read_documents([root])]
        assert sorted(found) == sorted(expected)
    assert len(files.read_documents([tmp_path / "target"])) == 1  # named, so read

"""The ranker on a made-up project whose names are all its own."""

import json
import string
import subprocess
from collections import Counter
from functools import partial

import numpy as np
import pytest
from conftest import COMMAND, TINY, needs_mlx, train_tiny
from hypothesis import given, strategies as st

import jepalab
from jepalab.code import reader
from jepalab.code.checking import models
from jepalab.code.project import counts
from jepalab.code.project.batches import present
from jepalab.code.project.lexicon import Lexicon
from jepalab.code.project.text import atoms, lay_out

SHAPES = [
    "(defn {f} [{a} {b}]\n  (let [{c} (lookup {a} :timeout)]\n    (send! {c} {b})))",
    "(defn {f} [{a} {b}]\n  (when (pos? {a})\n    (recur (dec {a}) (conj {b} :pending))))",
    "(defn {f} [{a}]\n  (doseq [{b} (:children {a})]\n    (println {b})))",
]


def form(rng, shape=None):
    names = {key: "".join(rng.choice(list(string.ascii_lowercase), 6)) for key in "fabc"}
    return SHAPES[rng.integers(3) if shape is None else shape].format(**names)


FLAWED = """(defn deliver-it [config parcel]
  (let [wait (lookup config :timeuot)]
    (send! wait parcel)))
(defn countdown [left done]
  (when (pos? left)
    (recur (inc left) (conj done :pending))))
(defn walk [node]
  (doseq [child (:children node)]
    (println node)))
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("source"), np.random.default_rng(0)
    for index in range(80):
        (root / f"{index}.clj").write_text("\n".join(form(rng) for _ in range(10)))
    (root / "flawed.clj").write_text(FLAWED + "\n".join(form(rng) for _ in range(30)))
    return root


@pytest.fixture(scope="module")
def run(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "ranker"
    scores = train_tiny(folder, "real", source, steps=800)
    assert scores["val_nonbracket_acc_pct"] > scores["counts_nonbracket_acc_pct"] + 10
    return folder


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("(defn walk [node] (doseq [child (:children node)] (println MASK)))", "child"),
        ("(defn walk [MASK] (doseq [child (:children node)] (println child)))", "node"),
        ("(defn walk [node] (doseq [child (:children node) MASK (println child)))", "]"),
        ("(defn walk [node] (doseq [child (:children node)] MASK child)))", "(println"),
        ("(defn walk [node] (doseq [child (:children node)] (println MASK))", "child)"),
        ("(map MASK inc %) xs)", "#("),
        ("(defn walk [node] (doseq [child (:children MASK)] (println child", "node"),
    ],
)
def test_fill_names_what_it_has_never_seen(run, text, answer):
    candidates = jepalab.code.fill(run, text)["candidates"]
    assert candidates[0]["text"] == answer
    assert 0 < sum(one["score"] for one in candidates) <= 1.01


def test_check_finds_slips_in_a_file_it_was_trained_on(run, source, cli):
    splits = {one.path: one.split for one in jepalab.code.load(run).task.entries}
    assert splits[source / "flawed.clj"] == "training"
    result = cli("code", "check", run, source, "--threshold", -1, "--kind", "all", "--json")
    found = [(x["line"], x["column"], x["token"], x["suggestion"]) for x in result.json["findings"]]
    assert found == [
        (2, 29, ":timeuot", ":timeout"),
        (6, 13, "inc", "dec"),
        (9, 14, "node", "child"),
    ]
    strict = cli("code", "check", run, source, "--strict")
    assert strict.status == 1 and strict.out.startswith(f"{source}/flawed.clj:2:29: `:timeuot`")
    assert cli("code", "check", run, source / "3.clj", "--strict").status == 0


@pytest.mark.slow
def test_check_trains_its_own_model_once(source, tmp_path, monkeypatch, cli):
    monkeypatch.setenv("JEPALAB_CACHE", str(tmp_path))
    monkeypatch.setattr(models, "train", partial(models.train, settings=TINY["real"]))
    first, second = (
        cli("code", "check", source, "--kind", "local", "--threshold", -1) for _ in range(2)
    )
    assert "flawed.clj:9:14: `node`" in first.out and first.out == second.out
    assert "training" in first.err and "training" not in second.err


def test_fill_completes_the_name_at_a_cursor(run, tmp_path, cli, refused):
    (tmp_path / "src/my_app").mkdir(parents=True)
    (tmp_path / "src/my_app/db.cljc").write_text(
        "(ns my-app.db) (defn empty-db []) (defn- emit []) (def ^:const ember 1) (default-of emu)"
    )
    (path := tmp_path / "a.clj").write_text(
        "(ns a (:require [my-app.db :as db])) ; MASK\n(db/emXX MASK)\n"
        "(defn walk [node] (doseq [child (:children node)] (println )))"
    )

    def answers(*arguments):
        return [
            x["text"] for x in cli("code", "fill", run, *arguments, "--json").json["candidates"]
        ]

    assert sorted(answers("--at", f"{path}:2:7")) == ["db/ember", "db/empty-db"]
    assert answers("--at", f"{path}:3:60")[0] == "child"
    assert answers("--at", f"{path}:3:37")[0] == ":children"
    assert answers("(lookup m MASK)", "--prefix", ":ti")[0] == ":timeout"
    assert answers("(lookup m MASK)", "--prefix", ":zz") == []
    assert "comment" in refused("code", "fill", run, "--at", f"{path}:1:42")
    assert "no line 9" in refused("code", "fill", run, "--at", f"{path}:9:1")


def test_a_batch_answers_each_line_before_the_next_is_sent(run):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, "code", "fill", run, "--batch", "-"], **pipes) as process:

        def ask(line):
            print(line, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        assert "not JSON" in ask("{")["error"]
        assert ask('{"id": 3, "text": "(inc)"}').keys() == {"id", "error"}
        answer = ask('{"id": 4, "text": "(lookup m :t)", "at": "1:13"}')
        assert (answer["id"], answer["candidates"][0]["text"]) == (4, ":timeout")
    assert process.returncode == 0


def test_similar_names_the_largest_copies_first_and_no_ns_form(run, tmp_path, cli):
    for number in range(3):
        rng, ns = (
            np.random.default_rng(number),
            "(ns a (:require [b.c :as c] [d.e :as e] [f :as g]))",
        )
        small, large = (form(rng, shape).split(" ", 2)[2] for shape in (2, 1))
        (tmp_path / f"{number}.clj").write_text(f"{ns}\n(defn s {small}\n(defn ^:a l {large}")
    groups = cli("code", "similar", run, tmp_path, "--json").json["groups"]
    assert [[x["name"] for x in one["forms"]] for one in groups] == [["defn l"] * 3, ["defn s"] * 3]
    assert f"  {tmp_path}/0.clj:5: defn l\n" in cli("code", "similar", run, tmp_path).out


def test_similar_sees_through_renaming(run, tmp_path, cli, refused):
    rng = np.random.default_rng(1)
    forms = [form(rng, shape) for shape in (0, 1, 2, 1)]
    (path := tmp_path / "a.clj").write_text("\n".join(forms).replace(":pending", ":done", 1))
    pairs = cli("code", "similar", run, path, "--json").json["pairs"]
    assert [(one["a"], one["b"]) for one in pairs] == [(f"{path}:4", f"{path}:10")]
    ranked = cli("code", "similar", run, tmp_path, "--to", f"{path}:11", "--json").json["pairs"]
    assert len(ranked) == 3 and ranked[0]["b"] == f"{path}:4"
    assert "no form" in refused("code", "similar", run, path, "--to", f"{path}:99")


def test_eval_and_the_meter_take_a_ranker(run, cli):
    assert "counts alone" in cli("code", "eval", run).out
    assert cli("meter", "code", run, "--json").json["effective_rank"] > 2


@needs_mlx
def test_mlx_ranks_as_jax_does_and_trains(run, source, tmp_path):
    text = "(defn walk [node] (doseq [child (:children node)] (println MASK)))"
    ours, theirs = (
        jepalab.code.fill(run, text, backend=b)["candidates"][0] for b in ("jax", "mlx")
    )
    assert theirs == {"text": "child", "score": pytest.approx(ours["score"], abs=1e-3)}
    two = [source / "0.clj", source / "1.clj"]
    assert train_tiny(tmp_path / "run", "real", two, steps=3, backend="mlx")["num_steps"] == 3


TOKENS = st.lists(st.sampled_from("( ( ) ) [ ] a a b :a c".split()), min_size=1, max_size=40)


def setting(corpus, tokens):
    words = Lexicon.of([corpus] * 4)
    weights = np.random.default_rng(0).random(48, np.float32)
    counted = counts.Counts(lay_out([words.encode(corpus)]), weights)
    return words, counted, lay_out([words.encode(tokens)])


@given(TOKENS, TOKENS, TOKENS)
def test_nothing_shown_to_the_model_depends_on_the_hidden_token(corpus, before, after):
    shown = []
    for hidden in ("a", "b", "new"):
        words, counted, text = setting([*corpus, "a", "b", ":a", "c"], [*before, hidden, *after])
        hole = text.starts[:1] + len(before)
        listed = counted.shortlist(text, hole, np.array([-1]), 8, words.traits().shared)
        shown.append([x.tolist() for x in (*listed, *present(text, words, hole, listed))])
    assert shown[0] == shown[1] == shown[2]


@given(TOKENS, TOKENS, TOKENS)
def test_the_counts_against_plain_counting(corpus, before, after):
    tokens = [*before, "MASK", *after]
    words, counted, text = setting(corpus, tokens)

    def context(within, at, left, right):
        padded = [""] * 3 + within + [""] * 3
        return padded[at + 3 - left : at + 3], padded[at + 4 : at + 4 + right]

    expected = Counter()
    for weight, (scope, left, right) in zip(counted.weights, np.ndindex(3, 4, 4), strict=True):
        within = tokens if scope else corpus
        seen = [
            token
            for at, token in enumerate(within)
            if token not in {*reader.BRACKETS, "MASK"}
            and context(within, at, left, right) == context(tokens, len(before), left, right)
        ]
        for token in seen:
            expected[token] += weight / (len(seen) + 1)
    listed = counted.shortlist(
        text, text.starts[:1] + len(before), np.array([-1]), 8, words.traits().shared
    )
    found = {
        words.tokens[t]: c for t, c in zip(listed.tokens[0], listed.chance[0], strict=True) if t
    }
    assert found == pytest.approx({t: c / expected.total() for t, c in expected.items()}, rel=1e-4)


def test_a_file_is_known_again_after_an_edit():
    rng = np.random.default_rng(2)
    texts = [reader.read("\n".join(form(rng) for _ in range(10))).tokens for _ in range(6)]
    words = Lexicon.of(texts[:5])
    counted = counts.Counts(corpus := lay_out([words.encode(x) for x in texts[:5]]))
    assert len(atoms(corpus)) == counted.table.shape[1]
    edited = lay_out([words.encode(x) for x in (texts[3][40:] + texts[5][:60], texts[5])])
    assert counted.twins(edited, words.traits().shared).tolist() == [3, -1]

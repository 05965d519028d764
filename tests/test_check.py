"""`code check` by what the project knows, which needs no model."""

import io
import json
import subprocess
import sys

import pytest
from hypothesis import given, strategies as st

import jepalab
from jepalab.code import reader, syntax

STORE = """(ns app.store
  (:require [clojure.set :refer [union]]))

(def defaults {:timeout 30 :branching-factor 8 :port 80 :verbose? false :user/email nil})

(defn open [{:keys [retries]} options]
  (connect (:timeout options) (:port options) (:branching-factor options) retries))
"""


@pytest.fixture
def root(tmp_path, monkeypatch):
    (tmp_path / "src/app").mkdir(parents=True)
    (tmp_path / "deps.edn").write_text("{}")
    (tmp_path / "src/app/store.clj").write_text(STORE)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def found(text, **options):
    findings = jepalab.code.check("src/new.clj", text=text, **options)
    return [(x["kind"], x["token"], x["suggestion"]) for x in findings]


def git(*arguments):
    who = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    subprocess.run(["git", *who, *arguments], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(defn f [m] (:timeuot m))", "misspelt :timeuot :timeout"),
        ("(open {:retires2 1 :retrees 3} nil)", "misspelt :retrees :retries"),
        ("(defn f [{:keys [^long timout]}] (inc timout))", "misspelt timout timeout"),
        ("(defn f [m] (get m :user/emial))", "misspelt :user/emial :user/email"),
        ("(defn f [m] (get m :usre/email))", "misspelt :usre/email :user/email"),
        ("(open {} {:branch-factor 2})", "misspelt :branch-factor :branching-factor"),
        ("(defn f [m] (:branch-factor m))", "unwritten :branch-factor :branching-factor"),
        ("(defn f [m] (-> m :branching_factor))", "unwritten :branching_factor :branching-factor"),
        ("(defn f [m] (get-in m [:a :verbose]))", "unwritten :verbose :verbose?"),
        ("(defn f [items] (count itmes))", "undefined itmes items"),
        ("(defn f [items] (fitler odd? items))", "undefined fitler filter"),
        ("(defn f [a] (swap a inc))", "undefined swap swap!"),
        ("(ns a (:require [app.store :as s])) (s/opne 1 2)", "undefined s/opne s/open"),
        ("(defn f [http-client] (.run client))", "undefined client http-client"),
        ("(defn f [m users] (:users/email m users))", "misspelt :users/email :user/email"),
        ("(defn f [{:keys [db-before]}] (count db))", "undefined db db-before"),
        ("(defn f [db db-before] (= db (count db)))", "unused db db-before"),
        ("(defn f [db] (let [db' (assoc db 1 2)] db))", "unused db db'"),
        ("(defn f [db r] (let [{:keys [db-after]} r] (= db 1)))", "unused db db-after"),
    ],
)
def test_a_slip_is_found_with_what_was_meant(root, text, expected):
    assert found(text) == [tuple(expected.split())]


@pytest.mark.parametrize(
    "text",
    [
        "(defn- f [x] {:post [(pos? %)]} x)",
        "(defn f [m] (:timeuot m)) (def g {:timeuot 1})",
        '(defn f "The server spells it :timeuot." [m] (:timeuot m))',
        "(def m {:timeout2 1 :branching_factor 2 :timeouts 3})",
        "(defn f [m] (or (:branching_factor m) (:branching-factor m)))",
        "(ns a (:require [b :refer [itme]])) (defn f [item] (itme item))",
        "(defn f [item] (as-> item itme (inc itme)))",
        "(defn f [item] (try item (catch Exception itme (println itme))))",
        "(defn f [{:keys [::db db-before]}] (= db db-before))",
        "(defn f [db-before] (list 'db `(db) (quote (count db)) db-before))",
        "(add-watch a 1 (fn [_ _ old-state state] (println state)))",
        "(defn f [items] (let [num-items (count items)] items))",
        "(def page [:table [:tbody {:xport 1 :body 2 :href 3 :ref 4}]])",
        "(defn f [{:keys [db-before db-after]} db] (count db))",
        "(defn f [coll-size] (reify Counted (count [coll] (inc coll-size))))",
        "(defn f [x] (case x (:timeot :timeout) 1 2))",
        "(is (thrown? Exception (open {} {:timeuot 1})))",
        "(defn f [{:keys [_timeout branchingFactor]}] branchingFactor)",
        "(defn f [x] (cond :if-let [x? (odd? x)] x?))",
        "(def a {:code-10 1}) (def b [1 2 3 4 5 6 7 8 9 {:code-100 2}])",
        "(defn f [m] (:timeuot m)) ; jepalab:ignore",
        ";; jepalab:ignore, since the server spells it so\n(defn f [m] (:timeuot m))",
    ],
)
def test_sound_code_is_left_alone(root, text):
    assert found(text) == []


def test_a_real_word_is_a_slip_where_the_other_key_always_stands(root):
    (root / "src/web.clj").write_text("(f (:body reply)) (g (:body reply))")
    assert found("(h (:bod reply))") == [("misspelt", ":bod", ":body")]
    assert found("(h (:bod person))") == []


def test_doubtful_findings_and_kinds_are_asked_for(root, refused):
    assert found("(f {:pork 1})", threshold=-1) == [("misspelt", ":pork", ":port")]
    both = "(defn f [items] (:timeuot itmes))"
    assert [x[0] for x in found(both)] == ["misspelt", "undefined"]
    assert [x[0] for x in found(both, kinds="undefined")] == ["undefined"]
    assert "--kind takes misspelt" in refused("code", "check", "src", "--kind", "typo")


def test_a_baseline_outlasts_edits_and_excuses_nothing_new(root, cli, refused):
    (new := root / "src/new.clj").write_text("(:timeuot m)\n")
    assert cli("code", "check", ".", "--strict").status == 1
    for _ in range(2):
        assert cli("code", "check", ".", "--strict", "--write-baseline", "b.json").status == 0
    cli("code", "check", "src/app", "--write-baseline", "b.json")  # which keeps the others
    new.write_text("(def a 1)\n\n(inc (:timeuot m))\n")
    assert cli("code", "check", new, "--strict", "--baseline", root / "b.json").status == 0
    new.write_text("(:timeuot m)\n(:retrees m)")
    result = cli("code", "check", "src", "--strict", "--baseline", "b.json")
    assert result.status == 1 and result.out.startswith("src/new.clj:2:2: `:retrees`")
    (root / "mine.json").write_text("[1]")
    assert "no baseline" in refused("code", "check", ".", "--baseline", "mine.json")
    assert "--force" in refused("code", "check", ".", "--write-baseline", "mine.json")


def test_excluded_files_are_still_evidence(root):
    (root / "src/new.clj").write_text("(:timeuot m)")
    assert len(jepalab.code.check(".", exclude="store.clj")) == 1
    for pattern in ("new.clj", "./src", "src/", "src/n*.clj", str(root / "src")):
        assert jepalab.code.check(root, exclude=[pattern]) == []


def test_since_keeps_the_lines_of_this_branch_and_github_gets_their_places(root, cli, refused):
    filler = "".join(f"(def n{n} {n})\n" for n in range(20))
    (root / "src/old.clj").write_text(filler + "(:timeuot m)\n")
    for step in (
        "init -b main",
        "add .",
        "commit -m one",
        "switch -c work",
        "mv src/old.clj src/a,b.clj",
    ):
        git(*step.split())
    (root / "src/a,b.clj").write_text("(:retrees m)\n" + filler + "  (:timeuot m)\n")
    git("commit", "-am", "two")
    (root / "src/untracked.clj").write_text("(:branch-factor m)")
    out = cli("code", "check", root / "src", "--since", "main", "--format", "github").out
    assert out.splitlines()[0] == (
        "::warning file=src/a%2Cb.clj,line=1,col=2,endColumn=10,title=jepalab misspelt"
        "::`:retrees` may be a misspelling of `:retries`"
    )
    assert out.count("\n") == 2 and "file=src/untracked.clj" in out
    assert "fetch" in refused("code", "check", ".", "--since", "origin/main")


def test_standard_input_stands_for_the_saved_file(root, cli, monkeypatch):
    (root / "src/new.clj").write_text("(:timeuot m)")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"\r\n\r\n(:timeuot m)")))
    [one] = cli("code", "check", "-", "--name", "src/new.clj", "--json").json["findings"]
    assert (one["path"], one["line"], one["column"]) == ("src/new.clj", 3, 2)


def test_the_default_kinds_load_no_model(root):
    script = "import sys, jepalab; jepalab.code.check('.'); print(sorted(sys.modules))"
    loaded = json.loads(subprocess.check_output([sys.executable, "-c", script]).replace(b"'", b'"'))
    assert not {"jax", "numba"}.intersection(loaded)


PIECES = (
    "( ) [ ] { } #( #{ ' ` ~ ^ @ #? #_ let fn defn defmethod :keys :let :as :or db db-new :timeuot"
)


@given(st.lists(st.sampled_from(PIECES.split()), max_size=30))
def test_findings_in_any_text_point_at_their_tokens(tokens):
    text = " ".join(tokens) + " :timeout"
    tree = syntax.Tree(reader.read(text))
    assert all(tree.parent[at] == owner for owner, items in tree.items.items() for at in items)
    for one in jepalab.code.check("/nowhere/a.clj", text=text, threshold=-1):
        assert text[one["column"] - 1 :].startswith(one["token"])

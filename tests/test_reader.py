import subprocess

import numpy as np
import pytest
from conftest import needs_clojure
from hypothesis import given, strategies as st

import jepalab
from jepalab.code.reader import read, write


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("(let [x 3],(inc x)) ; (no", "( let [ x 3 ] ( inc x ) )"),
        (r"[\( \; \\ \" \newline \u00e9\a]", r"[ \( \; \\ \" \newline \u00e9 \a ]"),
        (r'("a\";(" #"\d\""x)', r'( "a\";(" #"\d\"" x )'),
        ("1/2 -1e3M 0xFF ##Inf a' x# ::k :a/b naïve", "1/2 -1e3M 0xFF ##Inf a' x# ::k :a/b naïve"),
        ("`(~a ~@b @c 'd #'e)", "` ( ~ a ~@ b @ c ' d #' e )"),
        ("#(% #{1}) #:a{:b 1} #?@(:clj [])", "#( % #{ 1 } ) #:a { :b 1 } #?@ ( :clj [ ] )"),
        ("#!/usr/bin/env bb\n(a)", "( a )"),
        ("(a #_b #_ #_ (c d) e f #_#?(:clj 1) g)", "( a f g )"),
        ('#_ ^:m [x] y #_ \'#_ a b c #_#inst"2020" z', "y c z"),
        ("(a #_) b ]) (c", "( a ) b ] ) ( c"),
    ],
)
def test_tokens(text, tokens):
    assert read(text).tokens == tokens.split()


def test_top_level_forms_start_with_their_prefixes():
    source = read("(a (b)) ^:m ^{:k 1} [c] '(d) #_(e) f #?(:clj g)) ^#_x :m h i")
    assert [source.tokens[i] for i in source.forms] == ["(", "^", "'", "f", "#?", "^", "i"]


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_lines_and_columns_count_from_1(start, newline, tmp_path):
    (tmp_path / "a.clj").write_bytes(
        f'{start}(é "a\nb" ; c\n\n  d)'.replace("\n", newline).encode()
    )
    found = [(t["line"], t["column"]) for t in jepalab.code.tokens(tmp_path / "a.clj")]
    assert found == [(1, 1), (1, 2), (1, 4), (4, 3), (4, 4)]


@given(st.text("()[]{}#_'\"\\;^~@?! ,\nab1", max_size=40))
def test_any_text_reads_and_each_token_is_where_it_is_said_to_be(text):
    source, lines = read(text), text.split("\n")
    for token, (line, column) in zip(
        source.tokens, source.places(range(len(source.tokens))), strict=True
    ):
        assert "\n".join(lines[line - 1 :])[column - 1 :].startswith(token)
    assert source.forms[:1] == [0] * bool(source.tokens)


def test_nesting_has_no_limit():
    assert read("(" * 100_000 + ")" * 100_000 + "a").forms == [0, 200_000]


def test_tokens_are_written_as_people_type_them():
    text = "(let [x '(1)] @x)"
    assert write(read(text).tokens) == text


ATOMS = r"""a naïve λ->x a.b/c x' a#b :k ::k :a/b 1/2 -1e3M 0xFF 2r101 7N ##Inf nil
\( \; \\ \" \a \é \newline \u00e9 \o77 "a;(\"" "\\" #"\d\"[(]" #inst"2020" / +""".split()
WRAPPERS = (
    "(_ _)|[_,_]|{:a _}|#{_}|'_|@_|~_|~@_|#'v|^:m[_]|^{:k _}s|#:n{:a _}|#?(:clj _)|[#?@(:clj[_])]"
)
GAPS = " |\n|\r\n|,| ;c)\"\n| #_x | #_ #_(y) z | #_#?(:clj 1) | #_^:m[w] | #_'v ".split("|")


def random_form(rng, depth=3):
    if not depth or rng.random() < 0.3:
        return rng.choice(ATOMS)
    first, *rest = rng.choice(WRAPPERS.split("|")).split("_")
    return first + "".join(rng.choice(GAPS) + random_form(rng, depth - 1) + " " + x for x in rest)


@needs_clojure
def test_clojure_reads_the_same_from_the_text_and_from_its_tokens(tmp_path):
    """Each top-level form's tokens, alone on a line, must read as that form and no more."""
    rng = np.random.default_rng(0)
    text = "#!/usr/bin/env bb\n" + "".join(
        f"{random_form(rng)}{rng.choice(GAPS)}" for _ in range(1500)
    )
    forms = read(text).form_tokens()
    (tmp_path / "text").write_bytes(text.encode())
    (tmp_path / "tokens").write_text("\n".join(f"[{' '.join(form)}]" for form in forms), "utf-8")
    program = """(let [all #(read-string {:read-cond :allow} (str "[" (slurp %) "\\n]"))]
                   (binding [*print-meta* true]
                     (println (count (all "text"))
                              (= (map (comp pr-str vector) (all "text"))
                                 (map pr-str (all "tokens"))))))"""
    answer = subprocess.check_output(["clojure", "-e", program], cwd=tmp_path, text=True)
    assert answer.split() == [str(len(forms)), "true"] == ["1500", "true"]

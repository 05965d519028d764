import pytest
from hypothesis import given
from hypothesis import strategies as st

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

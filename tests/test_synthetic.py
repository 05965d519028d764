"""The grammar, masking, posterior and values, against oracles that share no code with them."""

import itertools
import random
import re
import subprocess
from collections import Counter, defaultdict
from dataclasses import replace
from fractions import Fraction
from importlib.resources import files

import numpy as np
import pytest
from conftest import needs_clojure, rows

from jepalab.code.synthetic import sampling
from jepalab.code.synthetic.grammar import grammar
from jepalab.code.synthetic.interpreter import evaluate, show, value_ids
from jepalab.code.synthetic.posterior import best_chance, posterior
from jepalab.code.synthetic.tasks import ValueTask
from jepalab.code.vocabulary import ID, MASK, TOKENS, Vocabulary, digest, fit_width, lengths
from jepalab.code.windows.masking import mask, span_lengths

words = Vocabulary().decode


def test_vocabulary_order():
    known = {"PAD": 0, "(": 4, "+": 10, "map": 20, "assoc": 28, "let": 33, "x": 38, "-10": 45}
    known |= {"30": 85, "true": 86, "pos?": 89, "MASK": 90, "=": 95}
    assert len(set(TOKENS)) == 96
    assert {token: ID[token] for token in known} == known


def test_the_table_has_the_known_size_and_lengths():
    table = grammar()
    assert (len(table.families), *table.low.shape) == (21, 4696, 25)
    assert table.probability.sum() == pytest.approx(1)
    assert table.probability @ lengths(table.low) == pytest.approx(13.672, abs=5e-4)


def rewrite(pattern, rng):
    """Draw from a line of the grammar by rewriting its text."""
    pattern = re.sub(
        r"(<[^>]*>|\{[^{}]*\})\^(\d+)\.\.(\d+)",
        lambda m: " ".join([m[1]] * rng.randint(int(m[2]), int(m[3]))),
        pattern,
    )
    taken = {}
    while match := re.search(r"(?:(\w)=)?\{([^{}]*)\}", pattern):
        options = [o for o in match[2].split("|") if not (match[1] and o in taken.values())]
        choice = rng.choice(options)
        if match[1]:
            taken[match[1]] = choice
        pattern = pattern[: match.start()] + choice + pattern[match.end() :]
    pattern = re.sub(r"\$(\w)", lambda m: taken[m[1]], pattern)
    number = re.compile(r"<(-?\d+)\.\.(-?\d+)>")
    return number.sub(lambda m: str(rng.randint(int(m[1]), int(m[2]))), pattern).split()


def test_sampled_frequencies_match_the_grammar_text():
    lines, weights = [], []
    for line in (files("jepalab.code.synthetic") / "grammar.txt").read_text().splitlines():
        if re.match("[A-U] ", line):
            letter, _, percent = line.split()
        elif line.startswith(" "):
            share, pattern = line.split(maxsplit=1)
            lines.append((letter, pattern))
            weights.append(float(Fraction(share)) * int(percent))
    rng, n = random.Random(0), 60_000
    expected = Counter(
        (letter, *cell)
        for letter, pattern in rng.choices(lines, weights, k=n)
        for cell in enumerate(rewrite(pattern, rng))
    )
    found = Counter(
        (chr(65 + family), *cell)
        for row, family in zip(*grammar().sample(np.random.default_rng(0), n), strict=True)
        for cell in enumerate(words(row))
    )
    z = np.array(
        [(found[c] - expected[c]) / (found[c] + expected[c]) ** 0.5 for c in found | expected]
    )
    assert np.abs(z).max() < 5
    assert z.std() < 1.15


def test_masking_hides_one_span_at_a_uniform_place():
    rng = np.random.default_rng(1)
    whole = grammar().sample(rng, 40_000)[0]
    context, span = mask(rng, whole, span_lengths(rng, len(whole)))
    for row, left, hidden in zip(whole[:3000], context, span, strict=False):
        assert " ".join(words(left)).replace("MASK", " ".join(words(hidden))).split() == words(row)
    assert ((context == MASK).sum(axis=1) == 1).all()
    assert lengths(context).min() == 2
    shares = np.bincount(lengths(span[lengths(whole) > 5]))[1:] / (lengths(whole) > 5).sum()
    assert shares == pytest.approx([0.4, 0.25, 0.2, 0.1, 0.05], abs=0.01)
    starts = (context == MASK).argmax(axis=1)[(lengths(whole) == 5) & (lengths(span) == 2)]
    assert np.bincount(starts) / len(starts) == pytest.approx([0.25] * 4, abs=0.06)


def brute_force(context, span):
    """The chance of every filling, by trying each on every template."""
    table, hole = grammar(), list(context).index(MASK)
    known = [token for token in context if token]
    known[hole : hole + 1] = [None] * span
    known += [0] * (25 - len(known))
    seen = [i for i, token in enumerate(known) if token is not None]
    offset = np.array([known[i] for i in seen]) - table.low[:, seen]
    chances = defaultdict(float)
    for t in np.flatnonzero(((offset >= 0) & (offset < table.size[:, seen])).all(axis=1)):
        slots = zip(table.low[t, hole : hole + span], table.size[t, hole:], strict=False)
        for filling in itertools.product(*(range(low, low + size) for low, size in slots)):
            if 0 not in filling:
                chances[filling] += table.probability[t] / table.size[t].prod(dtype=float)
    total = sum(chances.values())
    return {filling: chance / total for filling, chance in chances.items()}


def test_posterior_equals_brute_force():
    holes = sampling.mask_pairs(np.random.default_rng(2), 400, single=True).context
    for context, found in zip(holes, posterior(holes), strict=True):
        expected = brute_force(context, 1)
        assert found == pytest.approx([expected.get((token,), 0) for token in range(96)])


@pytest.mark.parametrize("span", [1, 2, 3, 4])
def test_best_chance_equals_brute_force(span):
    pairs = sampling.mask_pairs(np.random.default_rng(span), 600)
    contexts = pairs.context[lengths(pairs.span) == span][:60]
    expected = [max(brute_force(context, span).values()) for context in contexts]
    assert best_chance(contexts, span) == pytest.approx(expected)


def test_posterior_by_hand():
    equal, name, foreign = posterior(rows("( = 3 MASK )", "( let [ y 3 ] ( inc MASK ) )", "MASK x"))
    assert equal[ID["3"]] == pytest.approx(0.4 + 0.6 / 16)
    assert equal[ID["4"]] == pytest.approx(0.6 / 16)
    assert name[ID["y"]] == pytest.approx(1)
    assert not foreign.any()


def test_the_ceiling_is_73_5_and_the_posterior_is_calibrated():
    holes = sampling.mask_pairs(np.random.default_rng(3), 100_000, single=True)
    chances = posterior(holes.context)
    assert chances.max(axis=1).mean() == pytest.approx(0.735, abs=0.004)
    assert (chances.argmax(axis=1) == holes.span[:, 0]).mean() == pytest.approx(0.735, abs=0.005)


@pytest.mark.parametrize(
    ("text", "value", "token"),
    [
        ("( let [ a 13 ] ( * a 9 ) )", "117", "PAD"),
        ("( / 7 2 )", "7/2", "PAD"),
        ("( / 6 -2 )", "-3", "-3"),
        ("( mod -7 3 )", "2", "2"),
        ("( / 1 0 )", "error", "PAD"),
        ("( max 1 ( mod 1 0 ) )", "error", "PAD"),
        ("( map ( fn [ x ] ( inc x ) ) [ 1 2 ] )", "(2 3)", "PAD"),
        ("( filter ( fn [ x ] ( pos? x ) ) [ 0 -1 -2 ] )", "()", "PAD"),
        ("( when ( pos? 0 ) 1 )", "nil", "nil"),
        ("( inc 0 )", "1", "1"),
        ("( = 1 1 )", "true", "true"),
        ("( -> 1 ( - 5 ) ( dec ) )", "-5", "-5"),
    ],
)
def test_known_values(text, value, token):
    assert show(evaluate(rows(text))[0]) == value
    assert TOKENS[value_ids(rows(text))[0]] == token


@needs_clojure
def test_values_equal_real_clojures(tmp_path):
    rng = np.random.default_rng(4)
    evenly = replace(grammar(), probability=np.ones(len(grammar().low)))
    draws = [
        grammar().sample(rng, 4000),
        grammar().sample(rng, 1500, "A"),
        evenly.sample(rng, 1500),
    ]
    expressions = np.concatenate([drawn for drawn, _ in draws])
    script = tmp_path / "values.clj"
    script.write_text(
        "(doseq [line (line-seq (java.io.BufferedReader. *in*))]"
        ' (println (try (pr-str (eval (read-string line))) (catch ArithmeticException e "error"))))'
    )
    text = "\n".join(" ".join(words(row)) for row in expressions)
    done = subprocess.run(
        ["clojure", script], input=text, capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines() == list(map(show, evaluate(expressions)))
    assert "error" in done.stdout and "/" in done.stdout


def test_value_splits_share_no_expression():
    seen = [
        set(map(bytes, sampling.value_pairs(np.random.default_rng(5), 20_000, split).context))
        for split in ("training", "validation", "test")
    ]
    assert len(set.union(*seen)) == sum(map(len, seen))
    assert not seen[0] & set(map(bytes, ValueTask().held_out("validation").context))
    assert not seen[1] & set(map(bytes, ValueTask().probe_pairs().context))


def test_the_hash_that_splits_data_is_fixed_and_ignores_padding():
    row = rows("( inc 3 )")
    assert digest(row) == digest(fit_width(row, 4)) == 11640819611496236086

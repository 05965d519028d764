"""`similar`: top-level forms that are alike, whatever their locals are called."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.cluster.hierarchy import DisjointSet

from jepalab.arguments import checked
from jepalab.arrays import Floats
from jepalab.code import reader
from jepalab.code.project import files, lexicon
from jepalab.code.project.lexicon import Lexicon
from jepalab.code.project.text import file_of, lay_out
from jepalab.code.project.walking import excluder
from jepalab.code.syntax import TOP, Tree
from jepalab.code.task import code_model
from jepalab.errors import InputError, check_range
from jepalab.folders import AnyPath, Paths, as_paths
from jepalab.measures import unit_rows
from jepalab.training.stored import Run, load

Numbers = NDArray[np.integer[Any]]

JEPA_WEIGHT = 0.3
_NAMES = (
    lexicon.LETTER,
    lexicon.WORD,
    lexicon.PHRASE,
    lexicon.GENSYM,
    lexicon.QUESTION,
    lexicon.COMMAND,
    lexicon.EARMUFFED,
)
_LOCAL = "a-local "  # no token holds a space
_CLUES, _NEIGHBOURS, _PARTNERS = 24, 8, 3


class Forms:
    """Forms with their locals numbered, as embeddings and as weighted runs of 1 to 3 tokens."""

    def __init__(self, run: Run, forms: Sequence[Sequence[str]]) -> None:
        words = Lexicon(lexicon.RESERVED, 0)
        text = lay_out([words.encode(form) for form in forms])
        places = np.flatnonzero(text.ids)
        owner = file_of(text, places.astype(np.int32)).astype(np.int64)  # multiplied below
        # A local is a plain name that first stands in a vector of bindings or parameters.
        _, first, twin = np.unique(
            owner * len(words.tokens) + text.ids[places], return_index=True, return_inverse=True
        )
        binds = (text.binds[places] > 0) & np.isin(words.traits().kind[text.ids[places]], _NAMES)
        binds &= ~np.isin(text.ids[places], words.encode(["nil", "true", "false"]))
        is_local = binds[first][twin]
        rank = np.cumsum(is_local & (first[twin] == np.arange(len(places))))
        number = rank[first[twin]] - rank[np.searchsorted(owner, owner)]
        spelled = [
            f"{_LOCAL}{n}" if local else words.tokens[token]
            for token, local, n in zip(
                text.ids[places].tolist(), is_local.tolist(), number.tolist(), strict=True
            )
        ]
        edges = np.cumsum([0, *map(len, forms)])
        vectors = code_model(run).embed_forms([spelled[a:b] for a, b in pairwise(edges)])
        # All code shares a direction, which would make every cosine high.
        self.embeddings = unit_rows(vectors - vectors.mean(axis=0) * len(forms) / (len(forms) + 20))

        ids = text.ids.astype(np.int64)
        ids[places[is_local]] = lexicon.HOLE
        keys = [ids[places]]
        for step in (1, 2):
            keys.append(keys[-1] * 0x2545F4914F6CDD1D + ids[places + step] + 1)
        _, column = np.unique(np.concatenate(keys), return_inverse=True)
        self.runs = sparse.csr_array(
            (np.ones(len(column), np.float32), (np.tile(owner, 3), column))
        )
        self.spread = np.bincount(self.runs.indices)
        self.runs.data = (1 + np.log(self.runs.data)) * np.log(
            2 + len(forms) / self.spread[self.runs.indices]
        )
        self.runs = sparse.csr_array(self.runs / np.sqrt((self.runs**2).sum(axis=1))[:, None])

    def scores(self, a: Numbers, b: Numbers, jepa_weight: float = JEPA_WEIGHT) -> Floats:
        """From 0 to 1, for pairs of forms."""
        found = [np.zeros(0)]
        for first in range(0, len(a), 2**13):
            i, j = a[first : first + 2**13], b[first : first + 2**13]
            latent = np.maximum((self.embeddings[i] * self.embeddings[j]).sum(axis=1), 0)
            shared = (self.runs[i] * self.runs[j]).sum(axis=1)
            found.append(jepa_weight * latent + (1 - jepa_weight) * shared)
        return np.minimum(np.concatenate(found), 1)

    def suspects(self) -> tuple[Numbers, Numbers]:
        """Pairs that share one of their rarest runs: a bounded number for each form."""
        form, run = self.runs.tocoo().coords
        order = np.lexsort((run, self.spread[run], form))
        order = order[self.spread[run[order]] > 1]
        order = order[np.arange(len(order)) - np.searchsorted(form[order], form[order]) < _CLUES]
        order = order[np.argsort(run[order], kind="stable")]
        form, run, count = form[order].astype(np.int64), run[order], self.runs.shape[0]
        pairs = [
            (form[:-k] * count + form[k:])[run[:-k] == run[k:]] for k in range(1, _NEIGHBOURS + 1)
        ]
        a, b = np.divmod(np.unique(np.concatenate(pairs)), count)
        return a, b


@checked
def similar(
    run: AnyPath | Run,
    paths: Paths,
    *,
    to: str | None = None,
    top: int | None = None,
    min_score: float = 0.7,
    min_tokens: int = 12,
    exclude: Sequence[str] | str = (),
    backend: str | None = None,
    trust: bool = False,
) -> list[dict[str, Any]]:
    """Pairs of top-level forms that are alike, whatever their locals are called.

    A pair has `a` and `b` (each `file:line`), `a_name` and `b_name`, a `score` from 0 to 1, and the
    number of `tokens` in its shorter form. They are each form's three best partners that reach
    `min_score`, largest first. With `to`, a `file:line` within a form, they are the `top` (10)
    forms most like that one, best first.
    """
    check_range("`min_score=`", min_score, 0, 1)
    check_range("`top=`", 1 if top is None else top, 1, 10**9)
    run = load(run, backend, trust)
    target = _place(to) if to else None
    documents = files.read_documents(as_paths(paths) + ([target[0]] if target else []))
    is_excluded = excluder(exclude, as_paths(paths))
    forms: list[list[str]] = []
    names, chosen = [], None
    for document in documents:
        source = document.source
        is_target = target and document.path.resolve() == target[0].resolve()
        if is_excluded(document.path) and not is_target:
            continue
        ends = [
            line
            for line, _ in source.places([at - 1 for at in [*source.forms[1:], len(source.tokens)]])
        ]
        for (line, _), end, form in zip(
            source.places(source.forms), ends, source.form_tokens(), strict=True
        ):
            if target and is_target and chosen is None and line <= target[1] <= end:
                chosen = len(forms)
            elif form[:2] == ["(", "ns"] or (len(form) < min_tokens and not target):
                continue
            names.append(f"{document.path}:{line}")
            forms.append(form)
    if target and chosen is None:
        raise InputError(f"{to}: no form is on this line")
    if len(forms) < 2:
        return []
    compared = Forms(run, forms)
    if chosen is None:
        a, b = compared.suspects()
    else:
        b = np.delete(np.arange(len(forms)), chosen)
        a, top = np.full_like(b, chosen), top or 10
    scores = compared.scores(a, b)
    pairs: list[dict[str, Any]] = []
    partners = np.zeros(len(forms), int)
    for index in np.argsort(-scores, kind="stable"):
        ends = [a[index], b[index]]
        if scores[index] < min_score if chosen is None else len(pairs) == top:
            break
        if partners[ends].min() < _PARTNERS:
            pair = {"a": names[ends[0]], "b": names[ends[1]], "score": float(scores[index])}
            pair |= {"a_name": _title(forms[ends[0]]), "b_name": _title(forms[ends[1]])}
            pairs.append(pair | {"tokens": min(len(forms[end]) for end in ends)})
            partners[ends] += 1
    return pairs if target else sorted(pairs, key=lambda pair: -pair["tokens"])[:top]


def grouped(pairs: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The forms that a chain of pairs links, in the order of each group's first pair."""
    links = DisjointSet(pair[end] for pair in pairs for end in "ab")
    for pair in pairs:
        links.merge(pair["a"], pair["b"])
    by_group = defaultdict(list)
    for pair in pairs:
        by_group[links[pair["a"]]].append(pair)
    return [
        {
            "tokens": some[0]["tokens"],
            "score": min(pair["score"] for pair in some),
            "forms": [
                {"place": place, "name": name}
                for place, name in {x[end]: x[f"{end}_name"] for x in some for end in "ab"}.items()
            ],
        }
        for some in by_group.values()
    ]


def _title(form: list[str]) -> str:
    """`defn total`, or `defmethod area :circle`. It quotes no string."""
    tree = Tree(reader.read(" ".join(form[:200])))
    first = next(iter(tree.items[TOP]), None)
    items = [] if first is None else [tree.tokens[at] for at in tree.items[first] or [first]]
    head = items[: 3 if items[:1] == ["defmethod"] else 2]
    return " ".join(x for x in head if x not in reader.BRACKETS and not reader.is_string(x)) or "…"


def _place(to: str) -> tuple[Path, int]:
    if not (match := re.fullmatch(r"(.+?):(\d+)(:\d+)?", to)):
        raise InputError(f"`to=` takes FILE:LINE, as in src/core.clj:12, not {to!r}")
    return Path(match[1]), int(match[2])

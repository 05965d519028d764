"""A user's Clojure files: finding them, holding some out, and cutting pairs from the rest."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from jepalab.code import reader
from jepalab.code.data import VALIDATION_SEED, Exam, Pairs, Stream
from jepalab.code.masking import span_lengths, windows
from jepalab.code.vocabulary import ID, TOKENS, UNKNOWN_TEXT, Vocabulary, split_of
from jepalab.errors import InputError
from jepalab.runs import sha256

Paths = Sequence[str | os.PathLike[str]] | str | os.PathLike[str]

SUFFIXES = (".clj", ".cljc", ".cljs", ".bb", ".edn")
FAMILIES = ("bracket", "other token")  # by the first hidden token
WIDTH = 25  # tokens in a context: the hole and 12 on each side
MAX_TOKENS = 10_000_000
MAX_VOCABULARY = 4096
_VALIDATION_PAIRS = 10_000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Document:
    path: Path
    source: reader.Source
    digest: str  # of the tokens, so that copies which differ in layout or comments are one file
    split: str

    def entry(self) -> dict[str, str]:
        """What a run remembers of the file."""
        return {"path": str(self.path.resolve()), "digest": self.digest, "split": self.split}


def as_paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))


def read_documents(paths: list[Path]) -> list[Document]:
    """The files with code in them. One that cannot be read is an error only if it was named."""
    documents: list[Document] = []
    total = 0
    for path in {path.resolve(): path for root in paths for path in _walk(root)}.values():
        try:
            source = reader.read(reader.read_text(path))
        except InputError as error:
            if path in paths:
                raise
            log.warning("skipped %s", error)
            continue
        total += len(source.tokens)
        if total > MAX_TOKENS:
            raise InputError(f"{path}: the files pass the limit of {MAX_TOKENS:,} tokens here")
        if source.tokens:
            digest = sha256(" ".join(source.tokens).encode())
            split = str(split_of(np.array([int(digest[:16], 16)], np.uint64))[0])
            documents.append(Document(path, source, digest, split))
    if not documents:
        raise InputError(f"{', '.join(map(str, paths))}: no Clojure code ({' '.join(SUFFIXES)})")
    return documents


def _walk(root: Path) -> Iterator[Path]:
    if not root.is_dir():
        if root.exists() and root.suffix.lower() not in SUFFIXES:
            raise InputError(f"{root}: not a Clojure file ({' '.join(SUFFIXES)})")
        yield root
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found = (Path(folder, name) for name in sorted(names) if name.lower().endswith(SUFFIXES))
        yield from (path for path in found if path.is_file())


def hold_out(documents: list[Document]) -> list[Document]:
    """One copy of each file, in the order of their hashes, with a file on each side at least."""
    unique = sorted({one.digest: one for one in documents}.values(), key=lambda one: one.digest)
    if len(unique) < 2:
        raise InputError(
            f"{unique[0].path} is the only code found; training needs two different files,"
            " since whole files are held out for scoring"
        )
    for side in ("training", "validation"):
        counts = Counter(one.split for one in unique)
        if not counts[side]:
            # A small project: the fullest split gives up a file of middling size.
            donor = max(counts, key=lambda split: (counts[split], split == "test"))
            spare = sorted((one for one in unique if one.split == donor), key=_size)
            moved = spare[-1 if side == "training" else (len(spare) - 1) // 2]
            unique[unique.index(moved)] = replace(moved, split=side)
    return unique


def _size(document: Document) -> int:
    return len(document.source.tokens)


def stream(documents: list[Document]) -> Stream:
    """Pairs from the training files, in a vocabulary of the tokens that recur in them."""
    training = [one for one in documents if one.split == "training"]
    counts = Counter(token for one in training for token in one.source.tokens)
    spread = Counter(token for one in training for token in set(one.source.tokens))
    new = [token for token, n in counts.items() if n > 1 and token not in ID]
    new.sort(key=lambda token: (-spread[token], -counts[token], token))
    vocabulary = Vocabulary((*TOKENS, UNKNOWN_TEXT, *new)[:MAX_VOCABULARY])
    text = _Text(training, vocabulary)
    # Half the contexts end with their top-level form, as a snippet does.
    return Stream("mask", vocabulary, WIDTH, lambda rng, n: text.pairs(rng, n, snippets=0.5))


def exam(documents: list[Document], vocabulary: Vocabulary) -> Exam:
    rng = np.random.default_rng(VALIDATION_SEED)
    return Exam(_Text(documents, vocabulary).pairs(rng, _VALIDATION_PAIRS), FAMILIES)


class _Text:
    """Files laid end to end."""

    def __init__(self, documents: list[Document], vocabulary: Vocabulary) -> None:
        sources = [one.source for one in documents]
        self.ids = np.concatenate([vocabulary.encode(source.tokens) for source in sources])
        self.family = np.array([t not in reader.BRACKETS for s in sources for t in s.tokens])
        self.files = np.cumsum([0, *map(_size, documents)])
        starts = [np.add(s.forms, at) for s, at in zip(sources, self.files, strict=False)]
        self.forms = np.concatenate([*starts, self.files[-1:]])

    def pairs(self, rng: np.random.Generator, n: int, snippets: float = 0) -> Pairs:
        start = rng.integers(len(self.ids), size=n)
        file, form = (np.searchsorted(edges, start, "right") for edges in (self.files, self.forms))
        snippet = rng.random(n) < snippets
        low = np.where(snippet, self.forms[form - 1], self.files[file - 1])
        high = np.where(snippet, self.forms[form], self.files[file])
        span = np.minimum(span_lengths(rng, n), high - start)
        context, hidden = windows(self.ids, start, span, low, high, WIDTH, WIDTH // 2)
        return Pairs(context, hidden, self.family[start].astype(np.int32), file)

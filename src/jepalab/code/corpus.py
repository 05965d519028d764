"""Windows of real code in a fixed vocabulary, for recipes that do not rank a file's own names."""

from collections import Counter

import numpy as np

from jepalab.code import reader
from jepalab.code.data import VALIDATION_SEED, Exam, Pairs, Stream
from jepalab.code.files import Document
from jepalab.code.masking import span_lengths, windows
from jepalab.code.vocabulary import ID, TOKENS, UNKNOWN_TEXT, Vocabulary

FAMILIES = ("bracket", "other token")  # by the first hidden token
WIDTH = 25  # tokens in a context: the hole and 12 on each side
MAX_VOCABULARY = 4096
_VALIDATION_PAIRS = 10_000


def stream(documents: list[Document]) -> Stream:
    """Pairs from the training files, in a vocabulary of the tokens that recur in them."""
    training = [one for one in documents if one.split == "training"]
    counts = Counter(token for one in training for token in one.source.tokens)
    spread = Counter(token for one in training for token in set(one.source.tokens))
    new = [token for token, n in counts.items() if n > 1 and token not in ID]
    new = [token for token in new if not reader.is_stand_in(token)]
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
        self.files = np.cumsum([0, *(len(source.tokens) for source in sources)])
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

"""Windows of real code in a fixed vocabulary, for recipes that do not rank a file's own names."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from jepalab.code import reader
from jepalab.code.project.files import Document
from jepalab.code.project.task import ProjectTask
from jepalab.code.vocabulary import ID, TOKENS, UNKNOWN_TEXT, Vocabulary, lengths
from jepalab.code.windows import scoring
from jepalab.code.windows.masking import span_lengths, windows
from jepalab.code.windows.pairs import VALIDATION_SEED, Pairs, Stream
from jepalab.code.windows.scoring import Hits, WindowScore
from jepalab.code.windows.task import WindowTask
from jepalab.errors import InputError
from jepalab.measures import percent
from jepalab.nn.tree import flatten
from jepalab.runs import under
from jepalab.training.task import Evaluation, Record, Tensors

MAX_VOCABULARY = 4096
_VALIDATION_PAIRS = 10_000


class ProjectWindowTask(ProjectTask, WindowTask):
    name = "real windows"
    families = ("bracket", "other token")  # by the first hidden token

    @cached_property
    def stream(self) -> Stream:
        """Pairs from the training files, in a vocabulary of the tokens that recur in them."""
        training = self.in_split("training")
        counts = Counter(token for one in training for token in one.source.tokens)
        spread = Counter(token for one in training for token in set(one.source.tokens))
        new = [x for x, n in counts.items() if n > 1 and x not in ID and not reader.is_stand_in(x)]
        new.sort(key=lambda token: (-spread[token], -counts[token], token))
        vocabulary = Vocabulary((*TOKENS, UNKNOWN_TEXT, *new)[:MAX_VOCABULARY])
        # Half the contexts end with their top-level form, as a snippet does.
        return Stream(vocabulary, partial(_Text(training, vocabulary).pairs, snippets=0.5))

    @cached_property
    def validation(self) -> Pairs:
        return self._draw(self.in_split("validation"))

    def held_out(self, split: str) -> Pairs:
        return self.validation if split == "validation" else self._draw(self.in_split(split))

    def hold(self, documents: Sequence[Document]) -> None:
        self.validation = self._draw(documents)

    def scored(self, split: str) -> tuple[Pairs, Any]:
        pairs = self.held_out(split)
        if not (rows := (lengths(pairs.span) == 1) & (pairs.family == 1)).any():
            raise InputError("the held-out files hold nothing but brackets")
        return pairs, rows

    def commonest(self) -> int:
        bank = self.bank[(lengths(self.bank) == 1) & scoring.is_known(self.bank), 0]
        return int(next(iter(bank[~np.isin(bank, self.vocabulary.encode(reader.BRACKETS))]), -1))

    def own_details(
        self, evaluation: Evaluation[WindowScore], scores: Record, hits: dict[str, Hits]
    ) -> None:
        pairs, rows = self.scored(evaluation.split)
        hits = hits | {"frequent": pairs.span[:, 0] == self.commonest()}
        scoring.add_accuracy(scores, "nonbracket", hits, pairs, rows)
        scores["unknown_pct"] = percent(~scoring.is_known(pairs.span[rows]))

    def pack(self, folder: Path) -> tuple[Record, Tensors]:
        record, tensors = super().pack(folder)
        held = flatten({"validation": vars(self.validation)})
        return record | self.pack_files(folder), tensors | held

    @classmethod
    def unpack(cls, record: Record, tensors: Tensors, folder: Path) -> Self:
        task = cls.unpack_files(record, folder).restore(record, tensors)
        task.validation = Pairs(**under("validation", tensors))
        return task

    def _draw(self, documents: Sequence[Document]) -> Pairs:
        rng = np.random.default_rng(VALIDATION_SEED)
        return _Text(documents, self.vocabulary).pairs(rng, _VALIDATION_PAIRS)


class _Text:
    """Files laid end to end."""

    def __init__(self, documents: Sequence[Document], vocabulary: Vocabulary) -> None:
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
        width = WindowTask.width
        context, hidden = windows(self.ids, start, span, low, high, width, width // 2)
        return Pairs(context, hidden, self.family[start].astype(np.int32), file)

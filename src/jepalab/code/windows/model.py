"""A model of windows in a fixed vocabulary, for use from NumPy."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jepalab.arrays import Floats, mean_by_owner
from jepalab.code import reader
from jepalab.code.batches import with_bos
from jepalab.code.questions import Question
from jepalab.code.task import Completions
from jepalab.code.vocabulary import ID, MASK, PAD, UNKNOWN, Ids, distinct, fit_width, lengths
from jepalab.code.windows.masking import windows
from jepalab.errors import InputError
from jepalab.measures import unit_rows
from jepalab.training.recipe import Model, Predictor

if TYPE_CHECKING:
    from jepalab.code.windows.task import WindowTask

_ROWS, _FEW_ROWS = 256, 8  # only these batch sizes are ever compiled
_SHORT = 15  # rows this short go without the rest of their padding

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WindowModel:
    """Rows of ids go in padded and without BOS."""

    model: Predictor
    task: WindowTask

    def predict(self, contexts: Ids) -> tuple[Floats, Floats]:
        """Each context's embedding, and its prediction scaled to length 1."""
        embedding, prediction = self._apply("predict", fit_width(contexts, self.task.width))
        return embedding, unit_rows(prediction)

    def embed(self, spans: Ids) -> Floats:
        """Each span through the target encoder, scaled to length 1."""
        return unit_rows(self._apply("embed", fit_width(spans, self.task.span_width))[0])

    def candidates(self, max_span: int) -> Ids:
        """What an answer can be: every token in id order, then the bank's longer spans."""
        singles = np.arange(len(self.task.vocabulary), dtype=np.int32)[:, None]
        singles = fit_width(singles, self.task.span_width)
        if max_span == 1:
            return singles
        return np.concatenate([singles, self.task.bank[lengths(self.task.bank) > 1]])

    def fill(self, asked: Sequence[Question], top: int, max_span: int) -> list[Completions]:
        vocabulary = self.task.vocabulary
        questions = list(map(self._question, asked))
        if new := list(dict.fromkeys(token for _, tokens in questions for token in tokens)):
            shown = " ".join(f"{token:.30}" for token in new[:8]) + " ..." * (len(new) > 8)
            log.warning("outside the model's vocabulary, so read as unknown: %s", shown)
        unusable = [UNKNOWN, *(ID[token] for token in ("BOS", "SEP", "EOS", "MASK"))]
        unusable += [at for at, token in enumerate(vocabulary.tokens) if reader.is_string(token)]
        spans = self._answers(max_span)
        spans = spans[(spans[:, 0] != PAD) & (lengths(spans) <= max_span)]
        spans = spans[~np.isin(spans, unusable).any(axis=1)]
        vectors, top, results = self.embed(spans), min(top, len(spans)), []
        predictions = self.predict(np.stack([context for context, _ in questions]))[1]
        for one, prediction, (_, unknown) in zip(asked, predictions, questions, strict=True):
            cosines = vectors @ prediction
            if one.prefix:
                fits = np.array([token.startswith(one.prefix) for token in vocabulary.tokens])
                cosines[~fits[spans[:, 0]] | (lengths(spans) > 1)] = -np.inf
            best = np.argpartition(-cosines, top - 1)[:top]
            best = best[np.argsort(-cosines[best])]
            best = best[np.isfinite(cosines[best])]
            answers = [(reader.write(vocabulary.decode(spans[i])), float(cosines[i])) for i in best]
            results.append((answers, unknown))
        return results

    def embed_forms(self, forms: Sequence[Sequence[str]]) -> Floats:
        """Average the context encoder over each form, showing it what it knows from training.

        That is a hole at each token in turn, or plain windows for a model that needs no hole.
        """
        vocabulary, width, plain = self.task.vocabulary, self.task.width, self._needs_no_hole()
        ids = vocabulary.encode(token for form in forms for token in form)
        if not vocabulary.is_open and (ids == UNKNOWN).any():
            raise InputError("this run knows only the 96 synthetic tokens; train on a PATH")
        edges = np.cumsum([0, *map(len, forms)])
        form = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
        at = np.arange(len(ids))
        if plain:
            at = at[(at - edges[form]) % width == 0]

        def vectors(part: slice) -> Floats:
            start = at[part]
            low, high = edges[form[start]], edges[form[start] + 1]
            if not plain:
                return self.predict(self._around(ids, start, low, high))[0]
            place = start[:, None] + np.arange(width)
            return self.predict(ids.take(place, mode="clip") * (place < high[:, None]))[0]

        return mean_by_owner(vectors, form[at])

    def check_readable(self, name: str, source: reader.Source) -> None:
        self._encode(name, source, range(len(source.tokens)))

    def _needs_no_hole(self) -> bool:
        return isinstance(self.model, Model) and getattr(self.model.recipe.module, "POOLED", False)

    def _answers(self, max_span: int) -> Ids:
        return self.candidates(max_span)

    def _question(self, question: Question) -> tuple[Ids, list[str]]:
        """The model's view of a text, and the tokens in view that it does not know."""
        name, source = question.name, question.source
        hole, size = question.hole(), len(source.tokens)
        # Cutting a window from the tokens' numbers tells which tokens are in view.
        numbers = np.arange(size, dtype=np.int32) + MASK + 1
        view = self._around(numbers, np.array([hole]), np.array([0]), np.array([size]))[0]
        known = view > MASK
        indices = (view[known] - MASK - 1).tolist()
        view[known] = self._encode(name, source, indices)
        seen = dict.fromkeys(source.tokens[index] for index in indices)
        return view, [token for token in seen if token not in self.task.vocabulary]

    def _encode(self, name: str, source: reader.Source, indices: list[int] | range) -> Ids:
        ids = self.task.vocabulary.encode(source.tokens[index] for index in indices)
        if not self.task.vocabulary.is_open and (ids == UNKNOWN).any():
            index = indices[int(np.argmax(ids == UNKNOWN))]
            line, column = next(source.places([index]))
            raise InputError(
                f"{name}, line {line}, column {column}: `{source.tokens[index]:.40}` is outside the"
                " model's vocabulary (the 96 synthetic tokens); for real code, train on a PATH"
            )
        return ids

    def _around(self, ids: Ids, hole: Any, low: Any, high: Any) -> Ids:
        """Contexts for one-token holes, cut as in training: whole, if synthetic and short."""
        width = self.task.width
        reach = np.where(
            (high - low <= width) & (not self.task.vocabulary.is_open), width, width // 2
        )
        return windows(ids, hole, np.ones_like(hole), low, high, width, reach)[0]

    def _apply(self, name: str, rows: Ids) -> list[Floats]:
        rows, inverse = distinct(rows)
        order = np.argsort(lengths(rows), kind="stable")
        size = _ROWS if len(rows) > _FEW_ROWS else _FEW_ROWS
        padded = rows[np.pad(order, (0, -len(order) % size), mode="edge")]
        chunks = np.split(padded, len(padded) // size)
        trimmed = (chunk if chunk[:, _SHORT:].any() else chunk[:, :_SHORT] for chunk in chunks)
        outputs = [self.model.call(name, with_bos(chunk)) for chunk in trimmed]
        place = np.argsort(order)[inverse]
        return [np.concatenate(parts)[place] for parts in zip(*outputs, strict=True)]


class ValueModel(WindowModel):
    """It is shown a whole expression, and names its value."""

    def _needs_no_hole(self) -> bool:
        return True

    def _answers(self, max_span: int) -> Ids:
        return self.task.bank

    def _question(self, question: Question) -> tuple[Ids, list[str]]:
        name, source = question.name, question.source
        size, width = len(source.tokens), self.task.width
        if "MASK" in source.tokens or not 0 < size <= width:
            raise InputError(
                f"{name}: this run predicts values, so give one expression of up to {width} tokens"
                " with no MASK"
            )
        return fit_width(self._encode(name, source, range(size))[None], width)[0], []

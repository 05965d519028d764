"""Using a trained run on the user's own text: `fill` and `embed`."""

import json
import logging
from collections.abc import Mapping, Sequence
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jepalab.arguments import checked
from jepalab.arrays import Floats
from jepalab.code import files, reader
from jepalab.code.masking import MAX_SPAN
from jepalab.code.model import Model
from jepalab.code.stored import Run, load
from jepalab.code.vocabulary import CONTROL, ID, MASK, PAD, UNKNOWN, Ids, fit_width, lengths
from jepalab.errors import InputError, check_range
from jepalab.folders import AnyPath, Paths, as_paths
from jepalab.outputs import output

if TYPE_CHECKING:
    from jepalab.code.project.ranker import Ranker

log = logging.getLogger(__name__)


@checked
def fill(
    run: AnyPath | Run,
    text: str,
    *,
    top: int = 10,
    max_span: int = MAX_SPAN,
    backend: str | None = None,
    trust: bool = False,
) -> dict[str, Any]:
    """Rank answers for the one MASK in `text`.

    The result has `candidates` (`text` and `score`; best first) and `unknown`, the tokens near the
    hole that a model with a fixed vocabulary cannot read. Such a model's scores are cosines; those
    of the default recipe for real code are chances.
    """
    texts = {"the text": text}
    return fill_batch(run, texts, top=top, max_span=max_span, backend=backend, trust=trust)[0]


@checked
def fill_batch(
    run: AnyPath | Run,
    texts: Sequence[str] | Mapping[str, str],
    *,
    top: int = 10,
    max_span: int = MAX_SPAN,
    backend: str | None = None,
    trust: bool = False,
) -> list[dict[str, Any]]:
    """`fill` for many texts. A mapping's keys name its texts in messages."""
    check_range("--max-span", max_span, 1, MAX_SPAN)
    check_range("--top", top, 1, 10_000)
    model = load(run, backend, trust).model
    if not isinstance(texts, Mapping):
        texts = {f"text {number}": text for number, text in enumerate(texts, 1)}
    if not texts:
        return []
    if not isinstance(model, Model):
        return _ranked(model, texts, top, max_span)
    contexts, unknown = zip(*(_context(model, *item) for item in texts.items()), strict=True)
    if strangers := list(dict.fromkeys(token for tokens in unknown for token in tokens)):
        shown = " ".join(f"{token:.30}" for token in strangers[:8]) + " ..." * (len(strangers) > 8)
        log.warning("outside the model's vocabulary, so read as unknown: %s", shown)

    spans = model.bank if model.task == "value" else model.candidates()
    unusable = [UNKNOWN, *(ID[token] for token in CONTROL if token != "PAD")]
    unusable += [at for at, token in enumerate(model.vocabulary.tokens) if reader.is_string(token)]
    spans = spans[(spans[:, 0] != PAD) & (lengths(spans) <= max_span)]
    spans = spans[~np.isin(spans, unusable).any(axis=1)]
    vectors, top = model.embed(spans), min(top, len(spans))
    results = []
    for prediction, tokens in zip(model.predict(np.stack(contexts))[1], unknown, strict=True):
        cosines = vectors @ prediction
        best = np.argpartition(-cosines, top - 1)[:top]
        candidates = [
            {"text": reader.write(model.vocabulary.decode(spans[i])), "score": float(cosines[i])}
            for i in best[np.argsort(-cosines[best])]
        ]
        results.append({"candidates": candidates, "unknown": tokens})
    return results


def read_batch(path: Path) -> dict[str, str]:
    """The texts of a JSON Lines file, by `file:line`."""
    texts = {}
    for number, line in enumerate(reader.read_text(path, reader.MAX_BATCH_BYTES).split("\n"), 1):
        if line.strip():
            try:
                item = json.loads(line)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", "nested too deeply")
                raise InputError(f"{path}:{number}: not JSON ({cause})") from error
            if not isinstance(item, dict) or not isinstance(item.get("text"), str):
                raise InputError(
                    f'{path}:{number}: each line must be like {{"text": "(inc MASK)"}}'
                )
            texts[f"{path}:{number}"] = item["text"]
    return texts


@checked
def embed(
    run: AnyPath | Run,
    paths: Paths,
    *,
    out: AnyPath | None = None,
    force: bool = False,
    backend: str | None = None,
    trust: bool = False,
) -> tuple[Floats, list[dict[str, Any]]]:
    """One embedding [forms, size] for each top-level form, and each form's path and line."""
    target = None if out is None else output(out, [".npy"], force)
    model = load(run, backend, trust).model
    forms, texts = [], []
    for document in files.read_documents(as_paths(paths)):
        source, path = document.source, str(document.path)
        if isinstance(model, Model) and not model.vocabulary.is_open:
            _encode(model, path, source, range(len(source.tokens)))  # names a stranger's place
        forms += [{"path": path, "line": line} for line, _ in source.places(source.forms)]
        texts += source.form_tokens()
    embeddings = model.embed_forms(texts)
    if target:
        with target.open() as file:
            np.save(file, embeddings)
    return embeddings, forms


def _hole(name: str, source: reader.Source) -> int:
    if source.tokens.count("MASK") == 1:
        return source.tokens.index("MASK")
    holes = [index for index, token in enumerate(source.tokens) if token == "MASK"]
    if not holes:
        aside = " of its own, outside strings and comments" if "MASK" in source.text else ""
        raise InputError(f"{name} has no MASK{aside}; put one where the hole is, as in (inc MASK)")
    places = ", ".join(f"{line}:{column}" for line, column in source.places(holes[:5]))
    raise InputError(f"{name} has {len(holes)} MASKs (at {places}); it needs exactly one")


def _ranked(
    model: "Ranker", texts: Mapping[str, str], top: int, max_span: int
) -> list[dict[str, Any]]:
    from jepalab.code.project import filling
    from jepalab.code.project.lexicon import HOLE

    words = model.lexicon.copy()

    def question(name: str, text: str) -> tuple[Ids, int]:
        source = reader.read(text)
        hole, ids = _hole(name, source), words.encode(source.tokens)
        ids[hole] = HOLE
        return ids, hole

    def candidate(span: Sequence[int], chance: float) -> dict[str, Any]:
        return {"text": reader.write([words.tokens[token] for token in span]), "score": chance}

    answers = filling.fill(
        model, words, starmap(question, texts.items()), max_span, top, shown=True
    )
    return [{"candidates": list(starmap(candidate, found)), "unknown": []} for found in answers]


def _context(model: Model, name: str, text: str) -> tuple[Ids, list[str]]:
    """The model's view of a text, and the tokens in view that it does not know."""
    source = reader.read(text)
    size = len(source.tokens)
    if model.task == "value":
        if "MASK" in source.tokens or not 0 < size <= model.width:
            raise InputError(
                f"{name}: this run predicts values, so give one expression of up to"
                f" {model.width} tokens with no MASK"
            )
        return fit_width(_encode(model, name, source, range(size))[None], model.width)[0], []
    hole = _hole(name, source)
    # Cutting a window from the tokens' numbers tells which tokens are in view.
    numbers = np.arange(size, dtype=np.int32) + MASK + 1
    view = model.around(numbers, np.array([hole]), np.array([0]), np.array([size]))[0]
    known = view > MASK
    indices = (view[known] - MASK - 1).tolist()
    view[known] = _encode(model, name, source, indices)
    strangers = (source.tokens[i] for i in indices if source.tokens[i] not in model.vocabulary)
    return view, list(dict.fromkeys(strangers))


def _encode(model: Model, name: str, source: reader.Source, indices: list[int] | range) -> Ids:
    ids = model.vocabulary.encode(source.tokens[index] for index in indices)
    if not model.vocabulary.is_open and (ids == UNKNOWN).any():
        index = indices[int(np.argmax(ids == UNKNOWN))]
        line, column = next(source.places([index]))
        raise InputError(
            f"{name}, line {line}, column {column}: `{source.tokens[index]:.40}` is outside the"
            " model's vocabulary (the 96 synthetic tokens); for real code, train on a PATH"
        )
    return ids

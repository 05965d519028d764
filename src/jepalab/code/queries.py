"""Using a trained run on the user's own text: `fill` and `embed`."""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jepalab.code import corpus, reader
from jepalab.code.masking import MAX_SPAN, windows
from jepalab.code.model import Model
from jepalab.code.stored import Run, load
from jepalab.code.vocabulary import CONTROL, ID, MASK, PAD, UNKNOWN, Ids, fit_width, lengths
from jepalab.errors import InputError, check_range
from jepalab.folders import check_output, replacing
from jepalab.meters import Floats

_CHUNK = 8192  # contexts in memory at once

log = logging.getLogger(__name__)


def fill(
    run: str | os.PathLike[str] | Run,
    text: str,
    *,
    top: int = 10,
    max_span: int = MAX_SPAN,
    backend: str = "jax",
    trust: bool = False,
) -> dict[str, Any]:
    """Rank answers for the one MASK in `text`.

    The result has `candidates` (`text` and `score`, a cosine; best first) and `unknown`, the tokens
    near the hole that the model has never learned.
    """
    texts = {"the text": text}
    return fill_batch(run, texts, top=top, max_span=max_span, backend=backend, trust=trust)[0]


def fill_batch(
    run: str | os.PathLike[str] | Run,
    texts: Sequence[str] | Mapping[str, str],
    *,
    top: int = 10,
    max_span: int = MAX_SPAN,
    backend: str = "jax",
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
    contexts, unknown = zip(*(_context(model, *item) for item in texts.items()), strict=True)
    if strangers := list(dict.fromkeys(token for tokens in unknown for token in tokens)):
        shown = " ".join(f"{token:.30}" for token in strangers[:8]) + " ..." * (len(strangers) > 8)
        log.warning("outside the model's vocabulary, so read as unknown: %s", shown)

    spans = model.bank if model.task == "value" else model.candidates()
    unusable = [UNKNOWN, *(ID[token] for token in CONTROL if token != "PAD")]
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


def embed(
    run: str | os.PathLike[str] | Run,
    paths: corpus.Paths,
    *,
    out: str | os.PathLike[str] | None = None,
    backend: str = "jax",
    trust: bool = False,
) -> tuple[Floats, list[dict[str, Any]]]:
    """One embedding [forms, size] for each top-level form, and each form's path and line."""
    target = None if out is None else check_output(out, [".npy"])
    model = load(run, backend, trust).model
    forms, texts, starts, total = [], [], [], 0
    for document in corpus.read_documents(corpus.as_paths(paths)):
        source, path = document.source, str(document.path)
        forms += [{"path": path, "line": line} for line, _ in source.places(source.forms)]
        texts.append(_encode(model, path, source, range(len(source.tokens))))
        starts += [total + start for start in source.forms]
        total += len(source.tokens)
    embeddings = embed_forms(model, np.concatenate(texts), np.array([*starts, total]))
    if target:
        with replacing(target) as file:
            np.save(file, embeddings)
    return embeddings, forms


def embed_forms(model: Model, ids: Ids, edges: Any) -> Floats:
    """Average the context encoder over each form, showing it what it knows from training.

    That is a hole at each token in turn, or plain windows for a model that needs no hole.
    """
    plain = model.task == "value" or getattr(model.recipe.module, "POOLED", False)
    form = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
    at = np.arange(len(ids))
    if plain:
        at = at[(at - edges[form]) % model.width == 0]
    sums: Any = None
    for start in np.split(at, range(_CHUNK, len(at), _CHUNK)):
        owner = form[start]
        low, high = edges[owner], edges[owner + 1]
        if plain:
            place = start[:, None] + np.arange(model.width)
            contexts = ids.take(place, mode="clip") * (place < high[:, None])
        else:
            contexts = _around(model, ids, start, low, high)
        vectors = model.predict(contexts)[0]
        if sums is None:
            sums = np.zeros((len(edges) - 1, vectors.shape[1]))
        owners, first = np.unique(owner, return_index=True)
        sums[owners] += np.add.reduceat(vectors, first, dtype=float)
    return np.asarray(sums / np.bincount(form[at])[:, None], np.float32)


def _around(model: Model, ids: Ids, hole: Any, low: Any, high: Any) -> Ids:
    """Contexts for one-token holes, cut as in training: whole, if synthetic and short enough."""
    whole = (high - low <= model.width) & (not model.vocabulary.is_open)
    reach = np.where(whole, model.width, model.width // 2)
    return windows(ids, hole, np.ones_like(hole), low, high, model.width, reach)[0]


def _context(model: Model, name: str, text: str) -> tuple[Ids, list[str]]:
    """The model's view of a text, and the tokens in view that it does not know."""
    source = reader.read(text)
    holes = [index for index, token in enumerate(source.tokens) if token == "MASK"]
    size = len(source.tokens)
    if model.task == "value":
        if holes or not 0 < size <= model.width:
            raise InputError(
                f"{name}: this run predicts values, so give one expression of up to"
                f" {model.width} tokens with no MASK"
            )
        return fit_width(_encode(model, name, source, range(size))[None], model.width)[0], []
    if not holes:
        aside = " of its own, outside strings and comments" if "MASK" in text else ""
        raise InputError(f"{name} has no MASK{aside}; put one where the hole is, as in (inc MASK)")
    if len(holes) > 1:
        places = ", ".join(f"{line}:{column}" for line, column in source.places(holes[:5]))
        raise InputError(f"{name} has {len(holes)} MASKs (at {places}); it needs exactly one")
    # Cutting a window from the tokens' numbers tells which tokens are in view.
    numbers = np.arange(size, dtype=np.int32) + MASK + 1
    view = _around(model, numbers, np.array(holes), np.array([0]), np.array([size]))[0]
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

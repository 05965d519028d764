"""Using a trained run: `embed`, `classify` and `similar`."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from jepalab import code, measures
from jepalab.arguments import checked
from jepalab.arrays import Floats
from jepalab.data import probes
from jepalab.data.episodes.model import LearnedWorld
from jepalab.data.items import Indices, Items, Reading
from jepalab.data.model import Embedder
from jepalab.data.reading.sources import Data, paths_in
from jepalab.data.scoring import MOST_LABELS
from jepalab.data.splits import whole
from jepalab.data.task import ItemTask
from jepalab.data.wording import name_of
from jepalab.errors import InputError, check_range
from jepalab.folders import AnyPath
from jepalab.outputs import output
from jepalab.training.stored import Run, load
from jepalab.training.task import Record

MAX_PAIRED = 100_000  # items, each of which is compared with every other
_SKETCH, _SHORTLIST, _CHUNK = 128, 4, 256

log = logging.getLogger(__name__)


@checked
def embed(
    run: AnyPath | Run,
    data: Data,
    *,
    out: AnyPath | None = None,
    force: bool = False,
    window: int | None = None,
    hop: int | None = None,
    dates: str | None = None,
    backend: str | None = None,
    trust: bool = False,
) -> tuple[Floats, list[Record]]:
    """The embeddings [items, size] in the order given, and where each item came from."""
    target = None if out is None else output(out, [".npy"], force, *paths_in(data))
    if (run := load(run, backend, trust)).task.kind == "code":
        return code.embed(run, data, out=out, force=force)
    if isinstance(run.model, LearnedWorld):
        embeddings, origins = run.model.embed_episodes(data)
    else:
        model, reading = _model(run, window=window, hop=hop, dates=dates)
        items = model.read(data, reading)
        embeddings, origins = model.embed_items(items), items.origins
    if target:
        target.write_array(embeddings)
    return embeddings, origins


@checked
def classify(
    run: AnyPath | Run,
    data: Data,
    *,
    examples: Data,
    labels: str | None = None,
    window: int | None = None,
    hop: int | None = None,
    dates: str | None = None,
    backend: str | None = None,
    trust: bool = False,
) -> Record:
    """A `label` and its `chance` for each of the `items`, learned from labelled examples."""
    model, reading = _model(
        load(run, backend, trust), window=window, hop=hop, dates=dates, labels=labels
    )
    known = whole(model.read(examples, reading))
    known = known.where(known.labels != "").sample(MOST_LABELS)
    if len(classes := np.unique(known.labels)) < 2:
        has = f"only {classes[0]}" if len(classes) else "no labels"
        raise InputError(
            f"`examples=` has {has}, and two classes are needed: as subfolders, as `labels` in an"
            " .npz file, or in a column that `labels=` names"
        )
    items = model.read(data, reading)
    probe = probes.Classifier(model.embed_items(known.items, known.chosen), known.labels)
    chances = probe.chances(embeddings := model.embed_items(items))
    if (is_strange := probe.strangeness(embeddings) > 2 * probes.FAMILIAR).any():
        log.warning(
            "%d items are unlike all the examples, so their labels are guesses", is_strange.sum()
        )
    guesses, given = probe.classes[chances.argmax(axis=1)], items.labels != ""
    found = [
        items.origins[index]
        | {"label": str(guess), "chance": float(chances[index].max())}
        | {"unfamiliar": bool(is_strange[index])}
        for index, guess in enumerate(guesses)
    ]
    is_labelled = np.isin(items.labels, probe.classes).any()
    return {
        "items": found,
        "classes": probe.classes.tolist(),
        "examples": len(known),
        "acc_pct": measures.percent((guesses == items.labels)[given]) if is_labelled else None,
        "skipped": items.skipped + known.items.skipped,
    }


@checked
def similar(
    run: AnyPath | Run,
    data: Data,
    *,
    to: Data = None,
    top: int = 10,
    window: int | None = None,
    hop: int | None = None,
    dates: str | None = None,
    backend: str | None = None,
    trust: bool = False,
) -> list[Record]:
    """Find items that are alike.

    Pairs `a` and `b`, with their cosine as `score`: those nearest to one item, or of all.

    `to` is an item's number or its name as a pair gives it, or else a file or an array with one.
    """
    check_range("`top=`", top, 1, MAX_PAIRED)
    if (run := load(run, backend, trust)).task.kind == "code":
        return code.similar(run, data, to=to, top=top)
    model, reading = _model(run, window=window, hop=hop, dates=dates)
    items = model.read(data, reading)
    names = [name_of(origin) or "0" for origin in items.origins]
    if to is None and not 2 <= len(items) <= MAX_PAIRED:
        raise InputError(
            f"pairs are sought among 2 to {MAX_PAIRED:,} items, not {len(items):,}; give `to=`"
        )
    own = None if to is None else _place(to, items, names)
    if to is not None and own is None and len(other := model.read(to, reading)) != 1:
        raise InputError(f"`to=` takes one item, such as {names[0]}, and this has {len(other):,}")
    unit = measures.unit_rows(model.embed_items(items))
    if to is None:
        pairs = _nearest_pairs(unit)
        cosines = np.concatenate(
            [
                (unit[x[:, 0]] * unit[x[:, 1]]).sum(axis=1)
                for x in np.array_split(pairs, len(pairs) // 4096 + 1)
            ]
        )
        best = np.argsort(-cosines, kind="stable")[:top]
        return [_pair(names[pairs[at, 0]], names, pairs[at, 1], cosines[at]) for at in best]
    query = measures.unit_rows(model.embed_items(other))[0] if own is None else unit[own]
    order = np.argsort(-(cosines := unit @ query), kind="stable")
    name = name_of(other.origins[0]) if own is None else names[own]
    return [_pair(name, names, at, cosines[at]) for at in order[order != own][:top]]


def _model(run: Run, **given: Any) -> tuple[Embedder, Reading]:
    """Files are read with the options of training, so that its labels are no channel here."""
    if not (isinstance(run.model, Embedder) and isinstance(run.task, ItemTask)):
        raise InputError(f"{run.folder} was trained on {run.task.title}, not on series or images")
    kept = {key: getattr(run.task.reading, key) for key in ("labels", "groups", "columns", "dates")}
    return run.model, Reading(**kept | {key: x for key, x in given.items() if x is not None})


def _pair(name: str, names: list[str], index: int, cosine: float) -> Record:
    return {"a": name, "b": names[index], "index": int(index), "score": float(cosine)}


def _place(to: Data, items: Items, names: list[str]) -> int | None:
    """Of the item that `to` names, if it is among these. FILE:ROW may be any row of a window."""
    if not isinstance(to, str | int | Path):
        return None
    if (text := str(to)).isdecimal() and not Path(text).exists():
        check_range("`to=`", int(text), 0, len(items) - 1)
        return int(text)
    file, _, row = text.rpartition(":")
    file, place = (file, int(row)) if file and row.isdecimal() else (text, None)
    wanted = Path(file)
    own = [
        (at, x)
        for at, x in enumerate(items.origins)
        if x.get("file")
        and x["file"].endswith(wanted.name)
        and Path(x["file"]).resolve() == wanted.resolve()
    ]
    if place is None:
        return own[0][0] if len(own) == 1 else None
    for at, origin in own[::-1]:
        if origin.get("index") == place or origin.get("start", 1) <= place <= origin.get("end", -1):
            return at
    raise InputError(f"`to={text}` is none of the items, which are named like {names[0]}")


def _nearest_pairs(unit: Floats) -> Indices:
    """[pairs, 2]: each item with those that are nearest to it in a sketch of the embeddings."""
    x = unit - unit.mean(axis=0)
    if len(x) > 8 * _CHUNK:
        x = x @ np.random.default_rng(0).standard_normal((x.shape[1], _SKETCH), np.float32)
    halves, found = np.square(x).sum(axis=1) / 2, []
    for first in range(0, len(x), _CHUNK):
        nearness = x[first : first + _CHUNK] @ x.T - halves
        rows = np.arange(len(nearness))
        nearness[rows, first + rows] = -np.inf
        for _ in range(min(_SHORTLIST, len(x) - 1)):
            nearness[rows, (nearest := nearness.argmax(axis=1))] = -np.inf
            found.append(np.stack([first + rows, nearest], axis=1))
    return np.unique(np.sort(np.concatenate(found), axis=1), axis=0)

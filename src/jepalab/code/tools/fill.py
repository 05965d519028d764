"""`fill`: answers for the hole in a text."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from jepalab.arguments import checked
from jepalab.code.task import code_model
from jepalab.code.windows.masking import MAX_SPAN
from jepalab.errors import InputError, check_range
from jepalab.folders import AnyPath, read_text
from jepalab.training.stored import Run, load
from jepalab.training.task import Record

MAX_BATCH_BYTES = 500_000_000


@checked
def fill(
    run: AnyPath | Run,
    text: str,
    *,
    top: int = 10,
    max_span: int = MAX_SPAN,
    backend: str | None = None,
    trust: bool = False,
) -> Record:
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
) -> list[Record]:
    """`fill` for many texts. A mapping's keys name its texts in messages."""
    check_range("`max_span=`", max_span, 1, MAX_SPAN)
    check_range("`top=`", top, 1, 10_000)
    model = code_model(load(run, backend, trust))
    if not isinstance(texts, Mapping):
        texts = {f"text {number}": text for number, text in enumerate(texts, 1)}
    return [
        {"candidates": [{"text": text, "score": x} for text, x in answers], "unknown": unknown}
        for answers, unknown in (model.fill(texts, top, max_span) if texts else ())
    ]


def read_batch(path: Path) -> dict[str, str]:
    """The texts of a JSON Lines file, by `file:line`."""
    texts = {}
    for number, line in enumerate(read_text(path, MAX_BATCH_BYTES).split("\n"), 1):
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

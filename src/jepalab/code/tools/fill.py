"""`fill`: answers for the hole in a text."""

import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from jepalab.arguments import checked
from jepalab.code import reader
from jepalab.code.project import namespaces
from jepalab.code.questions import Question, at_cursor
from jepalab.code.task import code_model
from jepalab.code.windows.masking import MAX_SPAN
from jepalab.errors import InputError, check_range
from jepalab.folders import AnyPath, decoded, read_text
from jepalab.training.stored import Run, load
from jepalab.training.task import Record

MAX_BATCH_BYTES = 500_000_000


@checked
def fill(
    run: AnyPath | Run,
    text: str | None = None,
    *,
    at: str | None = None,
    prefix: str | None = None,
    top: int = 10,
    max_span: int = MAX_SPAN,
    backend: str | None = None,
    trust: bool = False,
) -> Record:
    """Rank answers for the one MASK in `text`, or for the cursor `at` a "FILE:LINE:COLUMN".

    With both, `text` stands for the file's content. With a `prefix`, or a cursor after the start of
    a name, the answers are single tokens that begin so.

    The result has `candidates` (`text` and `score`; best first) and `unknown`, the tokens near the
    hole that a model with a fixed vocabulary cannot read. Such a model's scores are cosines; those
    of the default recipe for real code are chances.
    """
    filler = Filler(run, top, max_span, backend, trust)
    return filler.answers([filler.question("the text", text, at, prefix)])[0]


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
    filler = Filler(run, top, max_span, backend, trust)
    if not isinstance(texts, Mapping):
        texts = {f"text {number}": text for number, text in enumerate(texts, 1)}
    return filler.answers([filler.question(name, text) for name, text in texts.items()])


class Filler:
    """A run that stays open between questions."""

    def __init__(
        self, run: AnyPath | Run, top: int, max_span: int, backend: str | None, trust: bool
    ) -> None:
        check_range("`max_span=`", max_span, 1, MAX_SPAN)
        check_range("`top=`", top, 1, 10_000)
        self._run, self._limits = load(run, backend, trust), (top, max_span)
        self._model = code_model(self._run)

    def question(
        self, name: str, text: str | None, at: str | None = None, prefix: str | None = None
    ) -> Question:
        place = re.fullmatch(r"(?:(.+):)?(\d{1,9}):(\d{1,9})", at or "")
        if at is not None and not place:
            raise InputError(f"`at=` takes FILE:LINE:COLUMN, as in src/core.clj:12:8, not {at!r}")
        file = Path(place[1]) if place and place[1] else None
        if text is None:
            if file is None:
                raise InputError("give a text, or a place in a file as `at=FILE:LINE:COLUMN`")
            name, text = str(file), read_text(file)
        if place:
            question = at_cursor(name, text, int(place[2]), int(place[3]))
        else:
            question = Question(name, reader.read(text))
        if not (prefix := question.prefix if prefix is None else prefix):
            return replace(question, prefix="")
        near = [*filter(None, [file and file.resolve().parent]), *self._run.task.paths]
        more = namespaces.completions(prefix, question.source.tokens, near)
        return replace(question, prefix=prefix, more=more)

    def answers(self, questions: Sequence[Question]) -> list[Record]:
        found = self._model.fill(questions, *self._limits) if questions else []
        return [
            {"candidates": [{"text": text, "score": x} for text, x in answers], "unknown": unknown}
            for answers, unknown in found
        ]

    def batch(self, path: Path) -> Iterator[Record]:
        """An answer for each line of JSON. A pipe's lines are answered as they arrive."""
        if str(path) != "-" and (path.is_file() or not path.exists()):
            lines = enumerate(read_text(path, MAX_BATCH_BYTES).split("\n"), 1)
            asked = [(f"{path}:{number}", line) for number, line in lines if line.strip()]
            yield from self._reply({name: _parsed(name, line) for name, line in asked})
            return
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as pipe:
            for number, data in enumerate(pipe, 1):
                name, request = f"question {number}", {}
                try:
                    if line := decoded(data, name).strip():
                        yield from self._reply({name: (request := _parsed(name, line))})
                except InputError as error:  # an editor's next question may be sound
                    yield _id_of(request) | {"error": str(error)}

    def _reply(self, requests: Mapping[str, Record]) -> Iterator[Record]:
        asked = [self.question(name, *_fields(name, one)) for name, one in requests.items()]
        for request, answer in zip(requests.values(), self.answers(asked), strict=True):
            yield _id_of(request) | answer


def _id_of(request: Record) -> Record:
    return {"id": request["id"]} if "id" in request else {}


def _parsed(name: str, line: str) -> Record:
    try:
        item: Any = json.loads(line, parse_constant=str)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "nested too deeply")
        raise InputError(f"{name}: not JSON ({cause})") from error
    return item if isinstance(item, dict) else {}


def _fields(name: str, request: Record) -> list[Any]:
    text, at, prefix = fields = [request.get(key) for key in ("text", "at", "prefix")]
    if not all(isinstance(x, str | None) for x in fields) or (text is None and at is None):
        raise InputError(
            f'{name}: each line must be like {{"text": "(inc MASK)"}} or {{"at": "a.clj:3:8"}}'
        )
    return [text, at, prefix]

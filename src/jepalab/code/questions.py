"""What `fill` is asked: a text with a MASK, or a cursor in a file."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from jepalab.code import reader
from jepalab.errors import InputError


@dataclass(frozen=True)
class Question:
    name: str  # for messages
    source: reader.Source
    cursor: int | None = None  # the hole's token, if not the only MASK
    prefix: str = ""  # of the answer, which is then one token
    more: Sequence[str] = ()  # tokens with that prefix that the model may never have seen

    def hole(self) -> int:
        if self.cursor is not None:
            return self.cursor
        name, source = self.name, self.source
        holes = [index for index, token in enumerate(source.tokens) if token == "MASK"]
        if not holes:
            aside = " of its own, outside strings and comments" if "MASK" in source.text else ""
            raise InputError(
                f"{name} has no MASK{aside}; put one where the hole is, as in (inc MASK)"
            )
        if len(holes) > 1:
            places = ", ".join(f"{line}:{column}" for line, column in source.places(holes[:5]))
            raise InputError(f"{name} has {len(holes)} MASKs (at {places}); it needs exactly one")
        return holes[0]


def at_cursor(name: str, text: str, line: int, column: int) -> Question:
    """The name at the cursor becomes the hole, and its part before the cursor the prefix."""
    lines = text.split("\n")
    if not (1 <= line <= len(lines) and 1 <= column <= len(lines[line - 1]) + 1):
        raise InputError(f"{name} has no line {line}, column {column}; both count from 1")
    left, right = lines[line - 1][: column - 1], lines[line - 1][column - 1 :]
    prefix = _leading_name(left[::-1])[::-1].lstrip("#'")
    left = "\n".join([*lines[: line - 1], left.removesuffix(prefix)])
    right = "\n".join([right.removeprefix(_leading_name(right)), *lines[line:]])
    source = reader.read(f"{left}MASK{right}")
    hole = bisect_left(source.offsets, len(left), hi=len(source.tokens))
    if source.tokens[hole : hole + 1] != ["MASK"] or source.offsets[hole] != len(left):
        raise InputError(f"{name}, line {line}, column {column} is in a string or a comment")
    return Question(name, source, hole, prefix)


def _leading_name(text: str) -> str:
    return str(re.findall(rf"\A{reader.NAME}*", text)[0])

"""The value of a synthetic expression, by Clojure's rules.

Expressions that differ only in their integers are translated to one Python function, which is what
lets the value task draw fresh examples as fast as a model learns from them. Only ids of the fixed
vocabulary get here: users' code is never evaluated.
"""

from collections import deque
from collections.abc import Callable
from fractions import Fraction
from functools import cache, reduce
from typing import Any

import numpy as np

from jepalab.code.vocabulary import ID, INTEGERS, PAD, TOKENS, Ids

Value = Any  # None, bool, int, Fraction, tuple (a sequence) or ERROR
Form = int | str | list["Form"]  # an integer literal's position, a symbol, or [opener, *items]

ERROR = object()  # the value of an expression that throws

_CONSTANTS = {"true": "True", "false": "False", "nil": "None"}
# The grammar's conditions are all booleans, so Python's idea of truth agrees with Clojure's.
_CALLS = {
    "+": "{} + {}",
    "-": "{} - {}",
    "*": "{} * {}",
    "/": "Fraction({}, {})",
    "mod": "{} % {}",
    "max": "max({}, {})",
    "min": "min({}, {})",
    "abs": "abs({})",
    "inc": "{} + 1",
    "dec": "{} - 1",
    "pos?": "{} > 0",
    "=": "{} == {}",
    "not": "not {}",
    "if": "{1} if {0} else {2}",
    "count": "len({})",
    "first": "{}[0]",
    "last": "{}[-1]",
    "map": "tuple(map({}, {}))",
    "filter": "tuple(filter({}, {}))",
}
_ZERO = ID["0"]
_SHAPE = bytes(_ZERO if code - _ZERO in INTEGERS else code for code in range(256))


def evaluate(rows: Ids) -> list[Value]:
    """The values of padded expressions [n, width] of the grammar."""
    data, width = rows.astype(np.uint8).tobytes(), rows.shape[1]
    shapes, numbers = data.translate(_SHAPE), (rows - _ZERO).astype(np.int8).ravel().data
    values = []
    for start in range(0, len(data), width):
        try:
            values.append(_program(shapes[start : start + width])(numbers, start))
        except ZeroDivisionError:
            values.append(ERROR)
    return values


def show(value: Value) -> str:
    """A value as Clojure prints it, or `error`."""
    if type(value) is tuple:
        return f"({' '.join(map(show, value))})"
    return "error" if value is ERROR else "nil" if value is None else str(value).lower()


def value_ids(rows: Ids) -> Ids:
    """Each expression's value as a token id, or PAD where the value is no single token."""
    values = evaluate(rows)
    return np.array([PAD if type(v) is tuple else _token(v.__class__, v) for v in values], np.int32)


@cache
def _token(kind: Any, value: Value) -> int:
    """`kind` keeps True and 1 apart in the cache."""
    return ID.get(show(value), PAD)


@cache
def _program(shape: bytes) -> Callable[[memoryview, int], Value]:
    text = f"lambda numbers, start: {_translate(_parse(deque(enumerate(shape))))}"
    program: Callable[..., Value] = eval(text, {"Fraction": Fraction, "reduce": reduce})
    return program


def _parse(ids: deque[tuple[int, int]]) -> Form:
    position, code = ids.popleft()
    if TOKENS[code] not in ("(", "["):
        return position if code == _ZERO else TOKENS[code]
    form: list[Form] = [TOKENS[code]]
    while TOKENS[ids[0][1]] not in (")", "]"):
        form.append(_parse(ids))
    ids.popleft()
    return form


def _translate(form: Form) -> str:
    match form:
        case int(position):
            return f"numbers[start + {position}]"
        case str(name) if name in _CALLS:  # a function as an argument, as in (reduce + ...)
            return _translate(["(", "fn", ["[", "a", "b"], ["(", name, "a", "b"]])
        case str(name):
            return _CONSTANTS.get(name, name)
        case ["[", *items]:
            return f"[{', '.join(map(_translate, items))}]"
        case ["(", "fn", ["[", *names], body]:
            return f"(lambda {', '.join(map(str, names))}: {_translate(body)})"
        case ["(", "let", ["["], body] | ["(", "->", body]:
            return _translate(body)
        case ["(", "let", ["[", name, value, *later], body]:
            rest = _translate(["(", "let", ["[", *later], body])
            return f"(lambda {name}: {rest})({_translate(value)})"
        case ["(", "when" | "cond", test, then, *later]:
            return _translate(["(", "if", test, then, ["(", "cond", *later] if later else "nil"])
        case ["(", "->", first, ["(", function, *arguments], *later]:
            return _translate(["(", "->", ["(", function, first, *arguments], *later])
        case ["(", "reduce", function, *first, items]:
            return f"reduce({', '.join(map(_translate, [function, items, *first]))})"
        case ["(", str(name), *arguments] if name in _CALLS:
            return f"({_CALLS[name].format(*map(_translate, arguments))})"
    raise ValueError(f"not an expression of the grammar: {form}")

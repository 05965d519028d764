"""The value of a synthetic expression, by Clojure's rules.

Expressions that differ only in their integers share one compiled closure, which is what lets the
value task draw fresh examples as fast as the model eats them.
"""

import math
import operator
from collections import deque
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from jepalab.code.vocabulary import ID, INTEGERS, PAD, TOKENS, Ids

# None, bool, int, Fraction, list (a vector), tuple (a sequence), a function, or an Error.
Value = Any
Code = Callable[[bytes, dict[str, Value]], Value]  # (the expression's ids, its locals) -> value
Form = int | str | list["Form"]  # an integer literal's position, a symbol, or [opener, *items]


class Error:
    """The value of an expression that throws."""


def _truthy(value: Value) -> bool:
    return value is not None and value is not False


_GLOBALS: dict[str, Value] = {
    "true": True,
    "false": False,
    "nil": None,
    "+": lambda *numbers: sum(numbers),
    "*": lambda *numbers: math.prod(numbers),
    "-": operator.sub,
    "/": lambda a, b: a // b if a % b == 0 else Fraction(a, b),
    "mod": operator.mod,
    "max": max,
    "min": min,
    "abs": abs,
    "inc": lambda a: a + 1,
    "dec": lambda a: a - 1,
    "pos?": lambda a: a > 0,
    "=": operator.eq,
    "not": lambda a: not _truthy(a),
    "count": len,
    "first": lambda items: items[0] if items else None,
    "last": lambda items: items[-1] if items else None,
    "map": lambda function, items: tuple(map(function, items)),
    "filter": lambda keep, items: tuple(item for item in items if _truthy(keep(item))),
    "reduce": lambda function, *rest: reduce(function, rest[-1], *rest[:-1]),
}
_ZERO = ID["0"]
_SHAPE = bytes(_ZERO if code - _ZERO in INTEGERS else code for code in range(256))


def evaluate(rows: Ids) -> list[Value]:
    """The values of padded expressions [n, width] of the grammar."""
    data, width = rows.astype(np.uint8).tobytes(), rows.shape[1]
    shapes = data.translate(_SHAPE)
    values = []
    for start in range(0, len(data), width):
        try:
            values.append(_program(shapes[start : start + width])(data[start : start + width], {}))
        except ZeroDivisionError:
            values.append(Error())
    return values


def show(value: Value) -> str:
    """A value as Clojure prints it, or `error`."""
    if type(value) in (int, Fraction):
        return str(value)
    if isinstance(value, Error):
        return "error"
    if isinstance(value, list | tuple):
        items = " ".join(map(show, value))
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    return "nil" if value is None else str(value).lower()


def value_ids(rows: Ids) -> Ids:
    """Each expression's value as a token id, or PAD where the value is no single token."""
    shown = ("" if type(value) is tuple else show(value) for value in evaluate(rows))
    return np.array([ID.get(text, PAD) for text in shown], np.int32)


@lru_cache(maxsize=8192)
def _program(shape: bytes) -> Code:
    return _compile(_parse(deque(enumerate(shape))))


def _parse(ids: deque[tuple[int, int]]) -> Form:
    position, code = ids.popleft()
    if TOKENS[code] not in ("(", "["):
        return position if code == _ZERO else TOKENS[code]
    form: list[Form] = [TOKENS[code]]
    while TOKENS[ids[0][1]] not in (")", "]"):
        form.append(_parse(ids))
    ids.popleft()
    return form


def _compile(form: Form) -> Code:
    match form:
        case int(position):
            return lambda ids, _: ids[position] - _ZERO
        case str(name):
            return lambda _, local: local[name] if name in local else _GLOBALS[name]
        case ["[", *items]:
            codes = [_compile(item) for item in items]
            return lambda ids, local: [code(ids, local) for code in codes]
        case ["(", "let", ["["], body] | ["(", "->", body]:
            return _compile(body)
        case ["(", "let", ["[", str(name), bound, *later], body]:
            value, rest = _compile(bound), _compile(["(", "let", ["[", *later], body])
            return lambda ids, local: rest(ids, {**local, name: value(ids, local)})
        case ["(", "fn", ["[", *parameters], body]:
            names, run = list(map(str, parameters)), _compile(body)
            return lambda ids, local: (
                lambda *args: run(ids, local | dict(zip(names, args, strict=True)))
            )
        case ["(", "if", condition, then, otherwise]:
            test, yes, no = map(_compile, (condition, then, otherwise))
            return lambda ids, local: (yes if _truthy(test(ids, local)) else no)(ids, local)
        case ["(", "when" | "cond", condition, then, *later]:
            return _compile(["(", "if", condition, then, ["(", "cond", *later] if later else "nil"])
        case ["(", "->", first, ["(", function, *arguments], *later]:
            return _compile(["(", "->", ["(", function, first, *arguments], *later])
        case ["(", str(name), *arguments]:
            return _call(_GLOBALS[name], [_compile(argument) for argument in arguments])
    raise ValueError(f"not an expression of the grammar: {form}")


def _call(function: Value, arguments: list[Code]) -> Code:
    return lambda ids, local: function(*[code(ids, local) for code in arguments])

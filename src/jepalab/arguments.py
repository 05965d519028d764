"""The arguments of public functions, held to their annotations."""

import contextlib
import inspect
import os
import reprlib
from collections import abc
from collections.abc import Callable, Mapping
from functools import cache, wraps
from pathlib import Path
from types import NoneType
from typing import Any, TypeAliasType, Union, cast, get_args, get_origin

import numpy as np

from jepalab.errors import InputError

_WORDS: dict[Any, str] = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text",
    os.PathLike: "a path",
    abc.Sequence: "a list",
    tuple: "a pair",
    abc.Mapping: "a dict",
    abc.Callable: "a function",
}


class _Misfit(Exception):
    pass


def checked[Function: Callable[..., Any]](function: Function) -> Function:
    """Refuse an argument of the wrong type with `InputError`, and pass the others on as plain ones.

    A NumPy scalar becomes Python's, any iterable a list, and `~` in a path the home folder.
    """
    signature = inspect.signature(function)

    @wraps(function)
    def call(*given: Any, **named: Any) -> Any:
        bound = signature.bind(*given, **named)
        bound.arguments.update(plain_arguments(function, bound.arguments))
        return function(*bound.args, **bound.kwargs)

    return cast(Function, call)


def plain_arguments(function: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Some arguments of a function by name, as `checked` would pass them on."""
    parameters = _parameters(function)
    found: dict[str, Any] = {}
    for name, value in given.items():
        if (parameter := parameters.get(name)) is None:
            raise InputError(f"{function.__name__} takes no `{name}`")
        if parameter.kind is parameter.VAR_POSITIONAL:
            found[name] = tuple(_argument(name, one, parameter.annotation) for one in value)
        elif parameter.kind is parameter.VAR_KEYWORD:
            found[name] = {k: _argument(k, x, parameter.annotation) for k, x in value.items()}
        else:
            found[name] = _argument(name, value, parameter.annotation)
    return found


@cache
def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters


def _argument(name: str, value: Any, annotation: Any) -> Any:
    try:
        return _plain(value, annotation)
    except _Misfit:
        wanted = " or ".join(_described(annotation))
        raise InputError(f"`{name}` must be {wanted}, not {reprlib.repr(value)}") from None


def _members(annotation: Any) -> list[Any]:
    if isinstance(annotation, TypeAliasType) and "jepalab" in str(annotation.__module__):
        return _members(annotation.__value__)
    if get_origin(annotation) is Union:
        return [one for part in get_args(annotation) for one in _members(part)]
    return [annotation]


def _choices(annotation: Any) -> list[Any]:
    """Where a path may be given, text is one too."""
    choices = _members(annotation)
    if any(getattr(one, "__module__", "").startswith("numpy") for one in choices):
        return [Any]  # an ArrayLike, which is checked where its shape is known
    has_path = any(get_origin(one) is os.PathLike for one in choices)
    return [one for one in choices if not (has_path and one is str)]


def _described(annotation: Any) -> list[str]:
    kinds = [get_origin(one) or one for one in _choices(annotation) if one is not NoneType]
    return [_WORDS.get(kind) or f"a jepalab {kind.__name__}" for kind in kinds]


def _plain(value: Any, annotation: Any) -> Any:
    if (
        isinstance(value, np.generic | np.ndarray)
        and not value.ndim
        and value.dtype.kind in "biufU"
    ):
        value = value.item()
    for choice in _choices(annotation):
        with contextlib.suppress(_Misfit):
            return _as(value, get_origin(choice) or choice, get_args(choice))
    raise _Misfit


def _as(value: Any, kind: Any, inner: tuple[Any, ...]) -> Any:
    if kind in (Any, inspect.Parameter.empty) or not isinstance(kind, type):
        return value
    if kind is os.PathLike and isinstance(value, str | os.PathLike):
        text = os.path.expanduser(os.fsdecode(value))  # Path's own raises for ~$book.csv
        if "\0" not in text:
            return text if isinstance(value, str) else Path(text)
    elif kind is bool:
        if isinstance(value, int) and value in (0, 1):
            return bool(value)
    elif kind in (int, float):
        if isinstance(value, int | kind) and not isinstance(value, bool):
            return value
    elif kind is abc.Mapping:
        if isinstance(value, Mapping):
            return {_plain(k, inner[0]): _plain(x, inner[1]) for k, x in value.items()}
    elif kind in (abc.Sequence, list):
        if isinstance(value, abc.Iterable) and not isinstance(value, str | bytes | Mapping):
            return [_plain(one, inner[0]) for one in value]
    elif kind is tuple:
        if isinstance(value, tuple | list) and len(value) == len(inner):
            return tuple(map(_plain, value, inner, strict=True))
    elif isinstance(value, kind):
        return value
    raise _Misfit

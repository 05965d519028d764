"""Numba's compiler, set up once: for kernels that Python calls, and for what they call.

Compiling is most of a first run, so kernels copy and compare with plain loops. Numba takes a
second or more over an assignment of one array to another, and nearly as long over a sort.
"""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from jepalab.folders import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_INNER: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile on first use, cache on disk, and let other threads run meanwhile."""
    config: Any = numba.config
    theirs = config.CACHE_DIR
    # Left to itself, Numba would write into the installed package.
    root = theirs or cache_folder("numba")
    config.CACHE_DIR = str(Path(root or "", _edition(Path(inspect.getfile(function)).parent)))
    try:
        jit = numba.njit(cache=bool(root), nogil=True, fastmath={"contract"}, **_OPTIONS)
        return cast(Function, jit(function))
    finally:
        config.CACHE_DIR = theirs


def inner(function: Function) -> Function:
    """For a function that only kernels call."""
    return cast(Function, numba.njit(fastmath={"contract"}, **_INNER)(function))


def inlined(function: Function) -> Function:
    """An inner function that is no call, which would pass its vectors through memory."""
    return cast(Function, numba.njit(forceinline=True, **_INNER)(function))


@cache
def _edition(folder: Path) -> str:
    """A hash of all that a kernel in this folder may be built from.

    Numba looks at a kernel's own file alone, so it would miss a change to what it imports.
    """
    sources = sorted([*folder.glob("*.py"), *Path(__file__).parent.glob("*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]

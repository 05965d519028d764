"""Numba's compiler, set up once: for kernels that Python calls, and for what they call.

Compiling is most of a first run, so kernels copy and compare with plain loops. Numba takes a
second or more over an assignment of one array to another, and nearly as long over a sort.
"""

import contextlib
import hashlib
import inspect
import pickle
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import caching, codegen, compiler, serialize, types
from numba.core.ccallback import CFunc

from jepalab.caches import cache_folder, trim


class _Unbuilt(codegen.JITCodeLibrary):
    """Code that only goes into kernels, which are optimised and made machine code as a whole.

    Numba would do both for every function too, and again at each level of its callers.
    """

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = cast(Any, self)._codegen._data_layout

    def _optimize_final_module(self) -> None:
        own: Any = self
        own._finalized = True
        own._get_module_for_linking()  # it keeps this copy for the callers
        own._finalized = False
        for function in own._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"


class _InnerCompiler(compiler.Compiler):
    def define_pipelines(self) -> Any:
        self.state.library = _Unbuilt(self.state.targetctx.codegen(), "inner")
        return super().define_pipelines()


_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_INNER: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": _InnerCompiler}


class _Cache(caching.FunctionCache):
    """Numba's cache, where a file that is damaged or cannot be written only means compiling."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        files: Any = self._cache_file
        load, save = files.load, files.save

        # Damaged machine code would crash the process, so it is checked before it is loaded.
        # The key is in the checksum since two processes can file different code under one name.
        def checksum(key: Any, code: bytes) -> bytes:
            return hashlib.sha256(repr(key).encode() + code).digest()

        def load_checked(key: Any) -> Any:
            expected, code = load(key) or (None, b"")
            return pickle.loads(code) if expected == checksum(key, code) else None

        def save_checked(key: Any, data: Any) -> None:
            save(key, (checksum(key, code := serialize.dumps(data)), code))

        files.load, files.save = load_checked, save_checked

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # unpickling damaged bytes can raise anything
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(Exception):  # it reads the index again, which may be damaged still
            super().save_overload(sig, data)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use, cache on disk, and let other threads run meanwhile."""
    compiled: Any = numba.njit(nogil=True, fastmath={"contract"}, **_OPTIONS)(function)
    return cast(Function, _cached(compiled, function))


def c_function(function: Callable[[int], int]) -> Any:
    """Compile now, or take from the cache, a function of a pointer that C code can call."""
    options = {"error_model": "numpy", "fastmath": {"contract"}}
    compiled = _cached(CFunc(function, ((numba.intp,), numba.intp), {}, options), function)
    compiled.compile()
    return compiled


def has_feature(name: str) -> bool:
    """Of the processor that Numba compiles for, such as `avx512f`."""
    chosen = getattr(numba.config, "CPU_FEATURES", None)
    return f"+{name}" in (codegen.get_host_cpu_features() if chosen is None else chosen).split(",")


def _cached(compiled: Any, function: Callable[..., Any]) -> Any:
    config: Any = numba.config
    theirs = config.CACHE_DIR
    # Left to itself, Numba would write into the installed package.
    if root := theirs or _own_folder():
        config.CACHE_DIR = str(Path(root, _edition(Path(inspect.getfile(function)).parent)))
        with contextlib.suppress(RuntimeError):  # there is nowhere to write
            compiled._cache = _Cache(function)
        config.CACHE_DIR = theirs
    return compiled


def inner[Function: Callable[..., Any]](function: Function) -> Function:
    """For a function that only kernels call."""
    compiled: Any = numba.njit(fastmath={"contract"}, **_INNER)(function)
    for_call = compiled.get_call_template
    # Numba would compile it again for each constant that it is called with.
    compiled.get_call_template = lambda given, named: for_call([*map(_general, given)], named)
    return cast(Function, compiled)


def _general(kind: Any) -> Any:
    if isinstance(kind, types.Tuple):
        return types.BaseTuple.from_types([*map(_general, kind)])
    return types.unliteral(kind)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """An inner function that is no call, which would pass its vectors through memory."""
    return cast(Function, numba.njit(forceinline=True, **_INNER)(function))


@cache
def _own_folder() -> Path | None:
    if folder := cache_folder("numba"):
        trim(folder, "*/*/*.nb[ci]*")
    return folder


@cache
def _edition(folder: Path) -> str:
    """A hash of all that a kernel in this folder may be built from.

    Numba looks at a kernel's own file alone, so it would miss a change to what it imports.
    """
    sources = sorted([*folder.glob("*.py"), *Path(__file__).parent.glob("*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]

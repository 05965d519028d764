"""Public names that import their module on first use, so that `--help` loads no array library."""

import ast
import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from jepalab.errors import check_platform


def exports(module: str, extras: tuple[str, ...] = ()) -> Callable[[str], Any]:
    """A module's `__getattr__`, for what it imports as `name as name` under `if TYPE_CHECKING`.

    `import *` leaves out the names in `extras`, whose libraries may be missing.
    """

    @cache
    def homes() -> dict[str, str]:
        tree = ast.parse(Path(sys.modules[module].__file__ or "").read_bytes())
        lines = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
        return {x.name: line.module or "" for line in lines for x in line.names if x.asname}

    def find(name: str) -> Any:
        if name == "__all__":
            return [name for name in homes() if name not in extras]
        if name not in homes():
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        check_platform()
        return getattr(import_module(homes()[name]), name)

    return find

"""Public names that import their module on first use, so that `--help` loads no array library."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from jepalab.errors import check_platform


def exports(package: str, names: dict[str, list[str]]) -> Callable[[str], Any]:
    """A module-level `__getattr__`; `names` lists what each submodule offers."""
    homes = {name: module for module, offered in names.items() for name in offered}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        check_platform()
        return getattr(import_module(f"{package}.{homes[name]}"), name)

    return find

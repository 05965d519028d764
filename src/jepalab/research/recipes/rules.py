"""What a recipe may import. This catches accidents; it is no sandbox."""

import ast
from collections.abc import Iterator, Sequence
from pathlib import Path

from jepalab.research.recipes.harness import RECIPE

_CLOSED = ("prepare_jepa", "task_jepa", "importlib", "runpy", "pkgutil", "__import__")


def closed_import(source: bytes, allowed: Sequence[str], folder: Path) -> str | None:
    """`allowed` has the open parts of jepalab, and `folder` is the workspace."""
    try:
        tree = ast.parse(source)
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return None  # its run reports the crash
    for statement in tree.body:
        if (
            isinstance(statement, ast.If)
            and ast.unparse(statement.test) == "__name__ == '__main__'"
            and not statement.orelse
        ):
            continue  # a trial does not run this
        for line, name in _imports(statement):
            top = name.partition(".")[0]
            is_open = any(f"{name}.".startswith(f"{module}.") for module in allowed)
            if top in _CLOSED or name == "sys.modules" or (top == "jepalab" and not is_open):
                return (
                    f"{RECIPE}:{line}: {name} is closed to a recipe, since it leads to the answers"
                    " or the held-out data"
                )
            if (folder / f"{top}.py").exists() or any((folder / top).glob("*.py")):
                return f"{RECIPE}:{line}: a trial cannot import {top}; put its code in {RECIPE}"
    return None


def _imports(statement: ast.stmt) -> Iterator[tuple[int, str]]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.lineno, f"{node.module}.{alias.name}") for alias in node.names)
        elif isinstance(node, ast.Name) and node.id == "__import__":
            yield node.lineno, node.id
        elif isinstance(node, ast.Attribute) and ast.unparse(node) == "sys.modules":
            yield node.lineno, "sys.modules"

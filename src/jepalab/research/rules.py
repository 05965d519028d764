"""What an edit must satisfy before it is run. This catches accidents; it is no sandbox."""

import ast
from collections.abc import Iterator

from jepalab.research.ledger import plan_lines
from jepalab.research.workspace import PLAN, RECIPE, Workspace

_CLOSED = ("prepare_jepa", "task_jepa", "importlib", "runpy", "pkgutil", "__import__")


def objection(workspace: Workspace) -> str | None:
    if changed := workspace.changed_fixed_files():
        undo = f"git checkout {workspace.git.root[:7]} -- {changed[0]}"
        return f"{changed[0]} is fixed and has been edited; undo that with `{undo}`"
    plan = plan_lines(workspace.plan())
    if not plan:
        return f"{PLAN} has no plan; write the idea, why it is no mere sweep, and the evidence"
    for trial in workspace.trials():
        if trial.status != "refused" and plan_lines(trial.plan) == plan:
            return f"{PLAN} is unchanged from trial {trial.number}; each edit needs its own plan"
    source = workspace.read(RECIPE)
    if not source or source == workspace.git.show(workspace.best(), RECIPE):
        return f"{RECIPE} has no edit to try; the best recipe is measured along with the next edit"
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
            top, allowed = name.partition(".")[0], workspace.task_class.open_modules
            is_open = any(f"{name}.".startswith(f"{module}.") for module in allowed)
            if top in _CLOSED or name == "sys.modules" or (top == "jepalab" and not is_open):
                return (
                    f"{RECIPE}:{line}: {name} is closed to a recipe, since it leads to the answers"
                    " or the held-out data"
                )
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

"""Imports point down only, in the order that docs/architecture.md gives."""

import ast
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "src" / "jepalab"
ORDER = re.findall(r"^(\w+)/ ", (ROOT / "docs" / "architecture.md").read_text(), re.MULTILINE)
FRONTS = ("__init__", "__main__", "meter")  # they only offer the public names


def imports(path):
    """The parts of jepalab that a file imports, also inside functions."""
    names = []
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, path
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return {name.split(".")[1] for name in names if name.startswith("jepalab.")}


def test_imports_point_down():
    assert sorted(ORDER) == sorted(path.parent.name for path in PACKAGE.glob("*/__init__.py"))
    for path in PACKAGE.rglob("*.py"):
        if (part := path.relative_to(PACKAGE).parts[0].removesuffix(".py")) not in FRONTS:
            above = ORDER[: ORDER.index(part)] if part in ORDER else ORDER
            barred = {*above, *["code"] * (part in ("research", "reports"))}
            assert not imports(path) & barred, path


def test_research_and_reports_load_nothing_of_the_code_tasks():
    script = """import sys, jepalab.reports.training, jepalab.reports.workspace
import jepalab.research.agent, jepalab.research.recipes.creation, jepalab.research.recipes.worker
print([name for name in sys.modules if name.startswith("jepalab.code.")])"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_only_the_command_names_its_flags(refused, tmp_path):
    assert "--max-span must be" in refused("code", "fill", tmp_path, "MASK", "--max-span", 9)
    assert "--memory must be" in refused("research", "init", tmp_path, "--memory", 1)
    for path in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("cli/*.py")):
        calls = (x for x in ast.walk(ast.parse(path.read_text())) if isinstance(x, ast.Call))
        for call in calls:
            if re.match(r"InputError|check_|log\.", ast.unparse(call.func)):
                assert not re.search(r"--[a-z]", ast.unparse(call)), path

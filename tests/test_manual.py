"""Install jepalab away from the checkout, and run every command and snippet in the manual."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


def install(source, folder, *others):
    uv("venv", "--python", os.environ.get("JEPALAB_TEST_PYTHON", sys.executable), folder)
    uv("pip", "install", "--no-compile-bytecode", "--python", folder, source, *others)
    return folder / "bin"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]


def test_the_reference_has_the_docstrings_of_today():
    made = runpy.run_path(ROOT / "docs" / "make_reference.py")["page"]()
    assert made == (ROOT / "docs" / "reference.md").read_text(), "run docs/make_reference.py"


@pytest.mark.slow
def test_the_manual_with_a_wheel_in_a_read_only_folder(project, tmp_path):
    uv("build", "--wheel", "--out-dir", tmp_path, ROOT)
    programs = install(
        next(tmp_path.glob("*.whl")), tmp_path / "an environment", "pandas", "scikit-learn"
    )
    package = next(programs.parent.glob("lib/*/site-packages/jepalab"))
    subprocess.run([programs / "python", "-m", "compileall", "-q", package], check=True)
    before = set(package.rglob("*"))
    subprocess.run(["chmod", "-R", "a-w", package], check=True)
    (work := tmp_path / "my work").mkdir()
    (work / "project").symlink_to(project)
    (work / "examples").symlink_to(ROOT / "examples")
    environment = {
        k: v for k, v in os.environ.items() if k not in ("NUMBA_CACHE_DIR", "PYTHONPATH")
    }
    options, count = {"cwd": work, "env": environment, "check": True}, 0
    try:
        for page in PAGES:
            for line in re.findall(r"^jepalab (.*)", "".join(blocks(page, "sh")), re.MULTILINE):
                subprocess.run([programs / "jepalab", *shlex.split(line, comments=True)], **options)
                count += 1
            subprocess.run([programs / "python", "-c", "".join(blocks(page, "python"))], **options)
    finally:
        subprocess.run(["chmod", "-R", "u+w", package], check=True)
    assert count > 25 and set(package.rglob("*")) == before  # root could write there all the same


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this copy is no git repository")
def test_a_git_url_installs(tmp_path):
    programs = install(f"git+{ROOT.as_uri()}", tmp_path / "environment")
    output = subprocess.check_output([programs / "jepalab", "doctor"], cwd=tmp_path, text=True)
    assert "pip install '.[ray]'" in output and "default_backend: " in output

"""`jepalab report`: one self-contained HTML page, from stored runs and workspaces."""

from pathlib import Path
from typing import Any

from jepalab import runs
from jepalab.errors import InputError
from jepalab.folders import AnyPath, check_output, write_atomically
from jepalab.reports import page, results
from jepalab.reports.page import Chapter

MAX_CHAPTERS = 64


def report(
    *folders: AnyPath,
    out: AnyPath = "report.html",
    backend: str | None = None,
    trust: bool = False,
) -> dict[str, Any]:
    """Each folder is a run, a research workspace, or a folder of runs. Code runs are compared."""
    target = check_output(out, (".html", ".htm"))
    if target.exists() and page.MARK.encode() not in target.read_bytes()[:400]:
        raise InputError(f"{target} exists and is no jepalab report; name another file")
    found = list(dict.fromkeys(one for folder in folders for one in _expand(Path(folder))))
    if not 0 < len(found) <= MAX_CHAPTERS:
        raise InputError(f"a report takes 1 to {MAX_CHAPTERS} runs, not {len(found)}")
    kinds = {
        folder: runs.read_record(folder).get("kind") if (folder / runs.RECORD).exists() else ""
        for folder in found
    }
    chapters: list[Chapter] = []
    if trained := [folder for folder, kind in kinds.items() if kind == "code"]:
        from jepalab.reports import training

        chapters += training.chapters(trained, backend, trust)
    for folder, kind in kinds.items():
        if not kind:
            from jepalab.reports import workspace

            chapters.append(workspace.chapter(folder))
        elif kind != "code":
            chapters.append(results.chapter(folder, kind))
    write_atomically(target, page.render(chapters).encode(errors="backslashreplace"))
    return {
        "out": str(target),
        "verdict": chapters[0].verdict,
        "chapters": [one.title for one in chapters],
    }


def _expand(folder: Path) -> list[Path]:
    if (folder / runs.RECORD).exists() or (folder / ".jepalab").is_dir():
        return [folder]
    if inside := sorted(path.parent for path in folder.glob(f"[!.]*/{runs.RECORD}")):
        return inside
    cause = "it holds no run or workspace" if folder.is_dir() else "there is no such folder"
    raise InputError(f"{folder}: {cause}; a meter or an analysis is stored by its --out option")

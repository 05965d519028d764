"""`jepalab report`: one self-contained HTML page, from stored runs and workspaces."""

import logging
from pathlib import Path
from typing import Any

from jepalab import runs
from jepalab.arguments import checked
from jepalab.errors import InputError
from jepalab.folders import AnyPath
from jepalab.outputs import output
from jepalab.reports import page, results
from jepalab.reports.page import Chapter

MAX_CHAPTERS = 64

log = logging.getLogger(__name__)


@checked
def report(
    *folders: AnyPath,
    out: AnyPath = "report.html",
    force: bool = False,
    backend: str | None = None,
    trust: bool = False,
) -> dict[str, Any]:
    """Write one HTML page that works offline.

    Each folder is a run, a workspace, or a folder of runs. Trained runs are compared.
    """
    target = output(out, (".html", ".htm"), force)
    found = list(dict.fromkeys(one for folder in folders for one in _expand(Path(folder))))
    if not 0 < len(found) <= MAX_CHAPTERS:
        raise InputError(f"a report takes 1 to {MAX_CHAPTERS} runs, not {len(found)}")
    workspaces = [folder for folder in found if (folder / ".jepalab").is_dir()]
    records = {folder: runs.read_record(folder) for folder in found if folder not in workspaces}
    chapters: list[Chapter] = []
    if trained := [folder for folder, record in records.items() if "training" in record]:
        from jepalab.reports import training

        chapters += training.chapters(trained, backend, trust)
    for folder in found:
        if folder in workspaces:
            from jepalab.reports import workspace

            chapters.append(workspace.chapter(folder))
        elif folder not in trained:
            chapters.append(results.chapter(folder, str(records[folder].get("kind"))))
    target.write(page.render(chapters).encode(errors="backslashreplace"))
    return {
        "out": str(target.path),
        "verdict": chapters[0].verdict,
        "chapters": [one.title for one in chapters],
    }


def _expand(folder: Path) -> list[Path]:
    if runs.is_run(folder) or (folder / ".jepalab").is_dir():
        return [folder]
    inside = sorted(path.parent for path in folder.glob(f"[!.]*/{runs.RECORD}"))
    if found := list(filter(runs.is_run, inside)):
        for other in sorted(set(inside).difference(found)):
            log.warning("skipped %s: its %s is damaged or another tool's", other, runs.RECORD)
        return found
    if (folder / runs.RECORD).exists():
        return [folder]  # reading it gives the cause
    cause = "it holds no run or workspace" if folder.is_dir() else "there is no such folder"
    raise InputError(
        f"{folder}: {cause}; a meter or an analysis is stored only if it is given `out=`"
    )

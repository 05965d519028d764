"""Findings that a team has seen: those in a baseline file, or marked in the code."""

import json
import logging
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from jepalab.errors import InputError
from jepalab.folders import path_from, read_text, relative_path
from jepalab.outputs import Output

type Finding = dict[str, object]

_IGNORE = re.compile(r";.*jepalab: ?ignore")
_FIELDS = "path", "kind", "token"

log = logging.getLogger(__name__)


def ignored_lines(text: str) -> set[int]:
    """Those with the comment, and those after a line that has nothing else."""
    if "jepalab:" not in text:
        return set()
    marked = [(n, line) for n, line in enumerate(text.split("\n"), 1) if _IGNORE.search(line)]
    return {number + line.lstrip().startswith(";") for number, line in marked}


def _entry(finding: Finding, baseline: Path) -> tuple[object, ...]:
    """It has no line, so that it outlasts edits to the file."""
    path = relative_path(Path(str(finding["path"])), baseline.parent)
    return path, finding["kind"], finding["token"]


def write_baseline(target: Output, findings: Sequence[Finding], checked: Sequence[Path]) -> None:
    """One finding a line, in a fixed order, so that a change to it reads well in a diff.

    It keeps what it had on files that still exist and were not `checked`.
    """
    entries = [_entry(one, target.path) for one in findings]
    with suppress(InputError):  # there is none yet
        done, folder = {path.resolve() for path in checked}, target.path.parent
        for entry in Baseline(target.path).entries.elements():
            if (path := path_from(folder, str(entry[0]))).exists() and path not in done:
                entries.append(entry)
    rows = (json.dumps(dict(zip(_FIELDS, x, strict=True)), ensure_ascii=False) for x in entries)
    lines = ",\n".join(sorted(rows))
    target.write(f'{{"jepalab_baseline": [\n{lines}\n]}}\n'.encode(errors="replace"))
    log.info("wrote %s; findings in it: %d", target.path, len(entries))


class Baseline:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            entries = json.loads(read_text(path))["jepalab_baseline"]
            self.entries = Counter(tuple(entry[key] for key in _FIELDS) for entry in entries)
        except (json.JSONDecodeError, KeyError, TypeError) as error:
            raise InputError(f"{path} is no baseline; make one with `write_baseline=`") from error

    def excuses(self, finding: Finding) -> bool:
        """Each entry excuses one finding."""
        self.entries[entry := _entry(finding, self._path)] -= 1
        return self.entries[entry] >= 0

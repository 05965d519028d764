"""The cache folder. What is in it only saves time, so any of it may be lost or removed."""

import contextlib
import os
import tempfile
from pathlib import Path

from platformdirs import user_cache_path

MAX_BYTES = 256 * 2**20  # for each compiler; a typical program or kernel is well under 1 MB


def cache_folder(name: str) -> Path | None:
    """A folder under `$JEPALAB_CACHE` or the user's cache; None if it cannot be written."""
    root = os.environ.get("JEPALAB_CACHE") or user_cache_path("jepalab")
    folder = Path(os.path.expanduser(root), name)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()  # a sandbox refuses what permissions allow
    except OSError:
        return None
    return folder


def trim(folder: Path, pattern: str, limit: int | None = None) -> None:
    """Remove the files that match, those unused for longest first, until the rest fit the limit."""
    files = []
    for path in folder.glob(pattern):
        with contextlib.suppress(OSError):  # another process may be trimming too
            facts = path.stat()
            files.append((max(facts.st_atime, facts.st_mtime), facts.st_size, path))
    room = MAX_BYTES if limit is None else limit
    for _, size, path in sorted(files, reverse=True):
        room -= max(size, 1)
        if room < 0:
            with contextlib.suppress(OSError):
                path.unlink()

"""Where jepalab keeps things between runs, and how it writes a file without leaving half of one."""

import os
import secrets
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder(name: str) -> Path | None:
    """A folder under `$JEPALAB_CACHE` or the user's cache; None if it cannot be written."""
    folder = Path(os.environ.get("JEPALAB_CACHE") or user_cache_path("jepalab")) / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None


def scratch_name(path: Path) -> Path:
    """An unused name beside `path`, to be renamed to it."""
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")


def write_atomically(path: Path, data: bytes) -> None:
    scratch = scratch_name(path)
    try:
        with scratch.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        scratch.unlink(missing_ok=True)

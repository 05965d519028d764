"""`jepalab doctor`: what this machine offers, and how to get what is missing."""

import platform
import shlex
import shutil
import subprocess
import sys
from dataclasses import asdict, dataclass, replace
from importlib import metadata
from importlib.util import find_spec
from typing import Any

from jepalab import __version__
from jepalab.caches import cache_folder
from jepalab.errors import InputError
from jepalab.machine import memory_bytes, thread_count, usable_cores
from jepalab.nn.backend import BACKENDS, default_backend, get_backend

_EXTRAS = {"mlx": "mlx", "cuda": "cuda", "ray": "ray"}


@dataclass(frozen=True)
class Part:
    name: str
    found: bool
    version: str | None = None
    detail: str | None = None
    fix: str | None = None  # how to get it


def doctor() -> dict[str, Any]:
    """Which backends, devices and extras work here. Each is tried, not just looked up."""
    backends = [_backend(name) for name in BACKENDS]
    cuda = Part("cuda", True, detail=(device := backends[0].detail or ""))
    if not device.startswith("cuda"):
        absence = f"{card} is present, but JAX does not use it" if (card := _nvidia_card()) else ""
        cuda = Part("cuda", False, None, absence or "no NVIDIA GPU", _fix("cuda"))
    git = Part("git", bool(shutil.which("git")), detail="for research workspaces")
    parts = [*backends, cuda, *map(_package, ("numba", "ray", "gymnasium")), git]
    cache = cache_folder("")
    return {
        "version": __version__,
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "cores": usable_cores(),
        "threads": thread_count(),
        "memory_gb": memory_bytes() / 2**30,
        "cache": str(cache) if cache else "cannot be written; set JEPALAB_CACHE",
        "default_backend": default_backend(),
        "backends": [part.name for part in backends if part.found],
        "devices": [part.detail for part in backends if part.found],
        "parts": list(map(asdict, parts)),
    }


def _fix(name: str) -> str | None:
    """jepalab is on no package index, so its extras come from its source."""
    extra = _EXTRAS.get(name)
    return (
        extra
        and f"in a checkout of jepalab, {shlex.quote(sys.executable)} -m pip install '.[{extra}]'"
    )


def _backend(name: str) -> Part:
    try:
        backend = get_backend(name)
        backend.wait(backend.xp.ones((2, 2)) @ backend.xp.ones((2, 2)))
    except (InputError, RuntimeError) as error:
        return replace(_package(name), found=False, detail=_first_line(name, error))
    return replace(_package(name), detail=backend.device)


def _first_line(name: str, error: Exception) -> str:
    return str(error.__cause__ or error).splitlines()[0] if find_spec(name) else "not installed"


def _package(name: str) -> Part:
    if find_spec(name):
        return Part(name, True, metadata.version(name))
    return Part(name, False, None, "not installed", _fix(name))


def _nvidia_card() -> str:
    if not shutil.which("nvidia-smi"):
        return ""
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    done = subprocess.run(query, capture_output=True, text=True)
    return done.stdout.partition("\n")[0] if done.returncode == 0 else ""

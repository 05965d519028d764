"""`jepalab doctor`: what this machine offers, and how to get what is missing."""

import json
import platform
import shlex
import shutil
import subprocess
import sys
from importlib import metadata
from importlib.util import find_spec
from typing import Any
from urllib.parse import unquote, urlsplit

from jepalab import __version__
from jepalab.caches import cache_folder
from jepalab.errors import InputError
from jepalab.machine import memory_bytes, thread_count, usable_cores
from jepalab.nn.backend import BACKENDS, default_backend, get_backend


def doctor() -> dict[str, Any]:
    """Each part is tried, not just looked up. `fix` is a command for what is missing."""
    backends = {name: _backend(name) for name in BACKENDS}
    card, device = _nvidia_card(), backends["jax"]["detail"]
    has_cuda = device.startswith("cuda")
    absence = f"{card} is present, but JAX does not use it" if card else "no NVIDIA GPU"
    parts = [
        *backends.values(),
        {
            "name": "cuda",
            "found": has_cuda,
            "detail": device if has_cuda else absence,
            "fix": None if has_cuda else install_command("cuda"),
        },
        _package("numba", None),
        _package("ray", "ray"),
        _package("gymnasium", "examples"),
        {"name": "git", "found": bool(shutil.which("git")), "detail": "for research workspaces"},
    ]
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
        "backends": [name for name, part in backends.items() if part["found"]],
        "devices": [part["detail"] for part in backends.values() if part["found"]],
        "parts": parts,
    }


def install_command(extra: str) -> str:
    """For an extra, from where this copy came: jepalab is on no package index."""
    origin = json.loads(metadata.distribution("jepalab").read_text("direct_url.json") or "{}")
    url, editable = origin.get("url"), origin.get("dir_info", {}).get("editable")
    if url and "vcs_info" in origin:
        url = f"git+{url}@{origin['vcs_info']['commit_id']}"
    if url and urlsplit(url).password:
        url = None
    installer = [sys.executable, "-m", "pip", "install"]
    if not find_spec("pip"):
        installer = ["uv", "pip", "install", "--python", sys.executable]
    if url and editable:
        return shlex.join([*installer, "-e", f"{unquote(urlsplit(url).path)}[{extra}]"])
    return shlex.join([*installer, f"jepalab[{extra}] @ {url}" if url else f".[{extra}]"])


def _backend(name: str) -> dict[str, Any]:
    try:
        backend = get_backend(name)
        backend.wait(backend.xp.ones((2, 2)) @ backend.xp.ones((2, 2)))
    except (InputError, RuntimeError) as error:
        detail = str(error).splitlines()[0] if find_spec(name) else "not installed"
        return {
            "name": name,
            "found": False,
            "detail": detail,
            "fix": install_command("mlx") if name == "mlx" else None,
        }
    return {
        "name": name,
        "found": True,
        "version": metadata.version(name),
        "detail": backend.device,
    }


def _package(name: str, extra: str | None) -> dict[str, Any]:
    if find_spec(name):
        return {"name": name, "found": True, "version": metadata.version(name)}
    return {
        "name": name,
        "found": False,
        "detail": "not installed",
        "fix": extra and install_command(extra),
    }


def _nvidia_card() -> str:
    if not shutil.which("nvidia-smi"):
        return ""
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    done = subprocess.run(query, capture_output=True, text=True)
    return done.stdout.partition("\n")[0] if done.returncode == 0 else ""

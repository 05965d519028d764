"""Work spread over a Ray cluster that is already running. Ray is imported only for this."""

import contextlib
import fcntl
import logging
import os
import socket
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import psutil

from jepalab.errors import InputError
from jepalab.machine import limit_libraries, usable_cores, visible_cores

_RETRIES = 5  # after a worker has died
_JOINS = 3
_UV_HOOK, _CLIENT_PORT = "RAY_ENABLE_UV_RUN_RUNTIME_ENV", 10001

log = logging.getLogger(__name__)


class Cluster:
    """Each task reserves the same: `cores` cores and, if asked for and present, one GPU."""

    def __init__(self, address: str, cores: int, gpu: bool = False) -> None:
        # Under `uv run`, Ray would upload the whole working folder and install it on the workers.
        os.environ[_UV_HOOK] = "0"
        try:
            import ray
        except ImportError as error:
            raise InputError(
                "`ray=` needs Ray: install jepalab's `ray` extra, as `jepalab doctor` shows"
            ) from error
        self._ray, self._is_ours = ray, not ray.is_initialized()
        if self._is_ours:
            _check_address(address)
            setattr(ray._private.ray_constants, _UV_HOOK, False)  # if the caller imported Ray first
            try:
                _join(ray, address)
            except (OSError, ValueError, RuntimeError) as error:
                raise InputError(f"`ray={address}`: {' '.join(str(error).split())}") from error
        workers = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        nodes = [node["Resources"] for node in workers]
        self._host_cores: dict[str, float] = defaultdict(float)
        for node in workers:
            self._host_cores[node["NodeManagerHostname"]] += node["Resources"]["CPU"]
        if not nodes:
            self.close()
            raise InputError(f"`ray={address}`: the cluster has no worker with a core")
        gpus = int(gpu and any(node.get("GPU") for node in nodes))
        nodes = [node for node in nodes if node.get("GPU", 0) >= gpus]
        self.cores = int(min(cores, max(node["CPU"] for node in nodes)))
        self.slots = sum(
            int(min(node["CPU"] // self.cores, node["GPU"] if gpus else 1e9)) for node in nodes
        )
        self._call = ray.remote(
            num_cpus=self.cores, num_gpus=gpus, max_retries=_RETRIES, max_calls=1
        )(_pinned)
        log.info(
            "Ray: %d tasks at once, each with %d cores%s",
            self.slots,
            self.cores,
            " and a GPU" * gpus,
        )

    def close(self) -> None:
        """Leave the cluster, unless the caller had joined it already."""
        if self._is_ours:
            self._ray.shutdown()

    def map(
        self, function: Callable[..., Any], jobs: Iterable[tuple[Any, ...]], deadline: float
    ) -> list[Any]:
        """Results in order, each once. A task whose worker dies starts again on another.

        `deadline` is a `time.monotonic()`; passing it raises TimeoutError.
        """
        ray, results = self._ray, {}
        running: dict[Any, int] = {}

        def collect() -> None:
            while not (done := ray.wait(list(running), timeout=0.5)[0]):
                if time.monotonic() > deadline:
                    raise TimeoutError
            try:
                results[running.pop(done[0])] = ray.get(done[0])
            except ray.exceptions.RayError as error:
                cause = getattr(error, "cause", None) or str(error).strip().splitlines()[-1]
                raise InputError(f"a Ray task failed: {cause}") from error

        try:
            for number, job in enumerate(jobs):
                running[self._call.remote(self.cores, self._host_cores, function, *job)] = number
                while len(running) > 2 * self.slots:  # so that only a few jobs are in memory
                    collect()
            while running:
                collect()
        finally:
            for reference in running:
                ray.cancel(reference, force=True)
        return [results[number] for number in sorted(results)]


def _join(ray: Any, address: str) -> None:
    """The process that a cluster starts for a `ray://` client sometimes dies at once."""
    for tries_left in reversed(range(_JOINS)):
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            return
        except ConnectionAbortedError:
            ray.shutdown()
            if not tries_left:
                raise


def _check_address(address: str) -> None:
    """Ray would start a cluster for "local", and tries a dead address for many minutes."""
    if address == "auto":
        return
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16):
        raise InputError(
            f"`ray=` takes `auto`, HOST:PORT or ray://HOST:PORT of a running cluster,"
            f" not {address!r}"
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except OSError as error:
        raise InputError(f"`ray={address}`: no cluster answers ({error})") from error
    names = (process.info["name"] for process in psutil.process_iter(["name"]))
    if not address.startswith("ray://") and "raylet" not in names:
        raise InputError(
            f"`ray={address}` works only on a machine of that cluster; from this one, give its Ray"
            f" Client address, usually ray://{host}:{_CLIENT_PORT}"
        )


def _pinned(
    cores: int, host_cores: dict[str, float], function: Callable[..., Any], *arguments: Any
) -> Any:
    """`host_cores` is how many cores each host, or container, has given to Ray."""
    os.environ["JEPALAB_THREADS"] = str(cores)
    limit_libraries()
    # Whoever has the other cores, another container for one, does not see our locks.
    has_all = min(host_cores.get(socket.gethostname(), 0), usable_cores()) >= visible_cores()
    with _own_cores(cores) if has_all else contextlib.nullcontext():
        return function(*arguments)


@contextlib.contextmanager
def _own_cores(count: int) -> Iterator[None]:
    """Ray only counts cores. This keeps a task, and what it starts, to ones that no other has."""
    with contextlib.ExitStack() as held:
        if sys.platform == "linux":
            folder = Path(tempfile.gettempdir(), f"jepalab-cores-{os.getuid()}")
            folder.mkdir(0o700, exist_ok=True)
            ours: list[int] = []
            for core in sorted(os.sched_getaffinity(0)):
                with contextlib.suppress(OSError):
                    if len(ours) < count:
                        fcntl.flock(
                            held.enter_context((folder / str(core)).open("a")),
                            fcntl.LOCK_EX | fcntl.LOCK_NB,
                        )
                        ours.append(core)
            if len(ours) == count:
                os.sched_setaffinity(0, ours)
        yield

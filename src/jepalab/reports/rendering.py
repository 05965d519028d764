"""Drawing figures in helper processes, while this one scores the next model.

Matplotlib holds the GIL, so threads would not do. `multiprocessing` would run the user's script
again in each helper.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from matplotlib import rc_context, rcParams
from matplotlib.figure import Figure

from jepalab.drawing import rendered
from jepalab.machine import thread_count

_MOST_HELPERS = 4
_POOL: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)
_own = threading.local()  # each of the pool's threads has its `helper`


@contextmanager
def helpers() -> Iterator[None]:
    """Within this, `drawn` returns at once."""
    with ExitStack() as stack:

        def start() -> None:
            line = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
            pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            pipes["env"] = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            _own.helper = stack.enter_context(subprocess.Popen(line, process_group=0, **pipes))

        count = min(thread_count(), _MOST_HELPERS)
        with ThreadPoolExecutor(count, initializer=start) as pool, _POOL.set(pool):
            yield


def drawn(figure: Figure, dpi: int) -> Future[bytes]:
    """The figure as a PNG file."""
    if pool := _POOL.get():
        return pool.submit(_ask, pickle.dumps((figure, dpi, dict(dict.items(rcParams)))))
    (done := Future[bytes]()).set_result(rendered(figure, dpi))
    return done


def _ask(job: bytes) -> bytes:
    _own.helper.stdin.write(job)
    _own.helper.stdin.flush()
    return bytes(pickle.load(_own.helper.stdout))


def serve() -> None:
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        figure, dpi, style = pickle.load(sys.stdin.buffer)
        with rc_context({key: x for key, x in style.items() if key != "backend"}):
            pickle.dump(rendered(figure, dpi), sys.stdout.buffer)
        sys.stdout.buffer.flush()

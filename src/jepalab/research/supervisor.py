"""A program that runs one command and sees that nothing it started is left afterwards.

It is a process of its own so that it outlives jepalab, however that ends. Its arguments are the
reading end of a pipe and the command as JSON. It stops the command when the pipe gets a byte or
closes.
"""

import contextlib
import ctypes
import json
import os
import secrets
import signal
import subprocess
import sys
import threading
import time

import psutil

_SET_CHILD_SUBREAPER = 36  # of Linux's prctl
_MARK = "JEPALAB_SUPERVISED"


def supervise(lifeline: int, command: list[str], passed: list[int]) -> int:
    """The command's exit status, as a shell gives it."""
    # On Linux a detached process becomes our child. Elsewhere only its environment gives it away.
    adopts = sys.platform == "linux" and not ctypes.CDLL(None).prctl(
        _SET_CHILD_SUBREAPER, 1, 0, 0, 0
    )
    mark = secrets.token_hex(8)
    environment = os.environ | {_MARK: mark}
    child = subprocess.Popen(command, env=environment, pass_fds=passed, start_new_session=True)
    for descriptor in passed:
        os.close(descriptor)

    def stop(*_: object) -> None:
        with contextlib.suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)

    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    threading.Thread(target=lambda: stop(os.read(lifeline, 1)), daemon=True).start()
    while (ended := os.wait())[0] != child.pid:
        pass  # an adopted process has ended
    stop()
    while _kill(psutil.Process().children(recursive=True) if adopts else _marked(mark)):
        time.sleep(0.01)  # and look again: one may have started another meanwhile
    status = os.waitstatus_to_exitcode(ended[1])
    return status if status >= 0 else 128 - status


def _marked(mark: str) -> list[psutil.Process]:
    found = psutil.process_iter(["environ"])
    return [one for one in found if (one.info["environ"] or {}).get(_MARK) == mark]


def _kill(processes: list[psutil.Process]) -> int:
    """How many were still running."""
    count = 0
    for process in processes:
        with contextlib.suppress(psutil.Error, ChildProcessError):
            process.kill()
            count += process.status() != psutil.STATUS_ZOMBIE
            count += bool(os.waitpid(process.pid, os.WNOHANG)[0])
    return count


if __name__ == "__main__":
    sys.exit(supervise(int(sys.argv[1]), *json.loads(sys.argv[2])))

"""Running one of the user's commands, and reading the score from what it prints."""

import contextlib
import math
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from jepalab.research.ledger import RunResult
from jepalab.research.processes import OutOfTime, supervised, tail
from jepalab.words import printable

_READ_BYTES, _SHOWN = 2**24, 380  # of the output's end; a reason has 500 characters
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_VALUE = (
    r"""["']?[ \t]*[:=][ \t]*(?:[\w.]+\(|["'\[])?"""  # also as in "loss": tensor(1.5)
    r"(?i:([-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|(?:nan|inf|infinity|none|null)\b)))(,\d)?"
)


@dataclass(frozen=True)
class Script:
    """What `research init` was told."""

    run: str
    metric: str
    maximize: bool
    edit: list[str]
    branch: str
    check: str | None = None
    test: str | None = None


@dataclass(frozen=True)
class Ending:
    error: str  # empty if all went well
    texts: tuple[str, str]  # standard output and standard error
    seconds: float
    memory_mb: float

    def failure(self, cause: str) -> str:
        """With the end of the output."""
        # A line that only underlines the one above it says nothing once the two are joined.
        lines = (map(str.strip, text[-_SHOWN:].splitlines()) for text in self.texts)
        ends = [" | ".join(line for line in own if line.strip("~^")) for own in lines]
        errors = ends[1][-(_SHOWN - min(len(ends[0]), _SHOWN // 3)) :]
        shown = " | ".join(filter(None, [ends[0][len(errors) - _SHOWN :], errors]))
        return (
            f"{cause}; {f'its output ends: {printable(shown)}' if shown else 'it printed nothing'}"
        )


@dataclass(frozen=True)
class Shell:
    folder: Path
    seconds: float
    memory_mb: int | None
    variables: Mapping[str, str]

    def execute(self, command: str, seed: int, deadline: float) -> Ending:
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            began = time.monotonic()
            with supervised(
                ["/bin/sh", "-c", command.replace("{seed}", str(seed))],
                cwd=self.folder,
                env={"PYTHONUNBUFFERED": "1", **os.environ, **self.variables}
                | {"JEPALAB_SEED": str(seed)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
            ) as process:
                error, memory = self._watch(process, began + self.seconds, deadline)
            return Ending(error, (_end(output), _end(errors)), time.monotonic() - began, memory)

    def _watch(
        self, process: subprocess.Popen[bytes], due: float, deadline: float
    ) -> tuple[str, float]:
        """It looks once a second, so as not to disturb a command that times itself."""
        memory = 0.0
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = process.wait(max(min(1, due - time.monotonic()), 0))
                return f"it ended with status {status}" * bool(status), memory
            if time.monotonic() > deadline:
                raise OutOfTime
            if time.monotonic() >= due:
                return f"it was stopped at the time limit of {self.seconds:g} s", memory
            with contextlib.suppress(psutil.Error):
                family = psutil.Process(process.pid).children(recursive=True)
                memory = max(memory, sum(one.memory_info().rss for one in family) / 2**20)
            if self.memory_mb and memory > self.memory_mb:
                return f"it was stopped at the memory limit of {self.memory_mb} MB", memory

    def scored(self, script: Script, split: str, seed: int, deadline: float) -> RunResult:
        """The test command follows a run, whose files it may need."""
        ending = last = self.execute(script.run, seed, deadline)
        if split == "test" and script.test and not ending.error:
            last = self.execute(script.test, seed, deadline)
        try:
            if last.error:
                raise ValueError(last.error)
            score = read_score(script.metric, *last.texts)
        except ValueError as error:
            which = "" if last is ending else "the test command failed: "
            return RunResult(seed, error=last.failure(f"{which}{error}"))
        return RunResult(seed, score, seconds=ending.seconds, memory_mb=ending.memory_mb)


def _end(file: IO[bytes]) -> str:
    return _COLOURS.sub("", tail(file, _READ_BYTES))


def read_score(name: str, *texts: str) -> float:
    """The last `NAME: 1.23` or `NAME=1.23` in the first text that has any."""
    for text in texts:
        if found := re.findall(rf"(?<![\w./-]){re.escape(name)}{_VALUE}", text):
            number, comma = found[-1]
            if comma and "." not in number:
                raise ValueError(f"its {name} has a comma, which may mean decimals or thousands")
            if (not number[-1].isdigit() and number[-1] != ".") or not math.isfinite(float(number)):
                raise ValueError(f"its {name} is {number}")
            return float(number)
    raise ValueError(f"it printed no line like `{name}: 1.23`")
